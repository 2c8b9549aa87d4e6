"""CUDA streams in a trace. Nothing waits on one, but each has its own pools of memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.device.patches.cuda import Idle, built_by
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active, on_device
from meta_kernels.program.marks import Mark


class Stream(Idle):
    stream_id, device_index, device_type = 0, 0, 1  # FSDP hands these to an op that ignores them

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._outer: list[Any] = []

    def __enter__(self) -> Stream:
        if session := active():
            self._outer.append(session.stream)
            _switch(session, self)
        return self

    def __exit__(self, *exception: Any) -> None:
        if (session := active()) and self._outer:
            _switch(session, self._outer.pop())


_DEFAULT = Stream()


def changes() -> list[Change]:
    return [
        Patch(torch.cuda, "Stream", built_by(Stream)),
        Patch(torch.cuda, "stream", on_device(_using)),
        Patch(
            torch.cuda, "set_stream", on_device(lambda session, _, stream: _switch(session, stream or session.stream))
        ),
        Patch(torch.cuda, "current_stream", on_device(lambda session, *_, **__: session.stream or _DEFAULT)),
        Patch(torch.cuda, "default_stream", on_device(lambda *_, **__: _DEFAULT)),
    ]


@contextlib.contextmanager
def _using(session: Session, original: Any, stream: Any) -> Iterator[None]:
    outer = session.stream
    _switch(session, stream or outer)
    try:
        yield
    finally:
        _switch(session, outer)


def _switch(session: Session, stream: Any) -> None:
    session.stream = None if stream is _DEFAULT else stream
    is_in_backward = dispatcher.running_backward_node() is not None
    session.log.run.mark(Mark.STREAM, (session.stream, dispatcher.next_autograd_node(), is_in_backward))
