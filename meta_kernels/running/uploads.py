"""Refuses the HTTP requests that would change something on a server, whatever client and token a script uses."""

from __future__ import annotations

import re
import socket
import ssl
from collections.abc import Callable
from typing import Any

from meta_kernels.compat.patching import Patch
from meta_kernels.core.errors import UnsupportedOp

_REQUEST = re.compile(rb"(POST|PUT|PATCH|DELETE) \S+ HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"\r\nhost: *([\w.:-]+)", re.IGNORECASE)
# The hub's query for the sizes of files, which downloads of datasets make.
_ONLY_READS = re.compile(rb"POST [^\s?]*/api/(model|dataset|space)s(/[\w.-]+){1,2}/paths-info/[\w.%-]+ ")


def patches() -> list[Patch]:
    senders = (socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send"), (ssl.SSLObject, "write")
    return [Patch(kind, name, _guarded) for kind, name in senders]


def _guarded(original: Callable[..., Any]) -> Callable[..., Any]:
    def send(connection: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if (request := _REQUEST.match(data)) and not _ONLY_READS.match(data):
            host = _HOST.search(data)  # the path is left out, as it may be a secret
            raise UnsupportedOp(
                f"this run sends no {request[1].decode()} to {host[1].decode() if host else 'a server'}"
            )
        return original(connection, data, *args, **kwargs)

    return send
