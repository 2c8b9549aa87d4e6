"""Opens a file from `torch.export.save`, or says in one line why it cannot."""

from __future__ import annotations

import json
import logging
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from meta_kernels.cli.status import UsageError, one_line

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_GRAPH = re.compile(r"(?:[^/]+/)?models/([^/]+)\.json")
_VERSION = "0"
_OLD_GRAPH = "serialized_exported_program.json"
_UNKNOWN_OP = re.compile(r"failed to resolve (?:torch\.ops\.)?([\w.]+\w)")


def read_graph(path: str) -> dict[str, Any]:
    """The program's JSON. This needs no torch, so a bad file is refused at once."""
    try:
        with open(path, "rb") as file:
            start = file.read(4)
            if not start:
                raise UsageError(f"{path} is empty")
            if not b"PK\x03\x04".startswith(start) and not zipfile.is_zipfile(file):
                raise UsageError(f"{path} is not a file from torch.export.save: it is not a zip archive")
            with zipfile.ZipFile(file) as archive:
                _require_known_version(path, archive)
                document = json.loads(archive.read(_graph_entry(path, archive.namelist())))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        raise UsageError(f"{path} is truncated or damaged") from None
    if not isinstance(document, dict) or "graph_module" not in document:
        raise UsageError(f"{path} is not a file from torch.export.save: it holds no exported program")
    return document


def load_program(path: str, document: dict[str, Any]) -> ExportedProgram:
    import torch

    from meta_kernels.compat.export import program_from_graph

    with _quiet():
        try:
            return program_from_graph(document)
        except Exception as error:
            if op := _UNKNOWN_OP.search(str(error)):
                raise UsageError(
                    f"{path} uses the op {op[1]}, which is not registered; --import the module that defines it"
                ) from None
            cause = error
        try:  # a program with script objects needs its pickles
            return torch.export.load(path)
        except Exception:
            raise UsageError(f"torch {torch.__version__} cannot load {path}: {one_line(cause)}") from None


def _require_known_version(path: str, archive: zipfile.ZipFile) -> None:
    """A later format may mean something else by the same keys."""
    for name in archive.namelist():
        if name.rpartition("/")[2] == "archive_version" and (found := archive.read(name).decode().strip()) != _VERSION:
            raise UsageError(f"{path} is an archive of version {found}, and only version {_VERSION} can be read")


def _graph_entry(path: str, names: list[str]) -> str:
    graphs = {found[1]: name for name in names if (found := _GRAPH.fullmatch(name))}
    if "model" in graphs or len(graphs) == 1:
        return graphs.get("model") or next(iter(graphs.values()))
    if graphs:
        raise UsageError(f"{path} holds several programs ({', '.join(graphs)}); save the one you want on its own")
    if _OLD_GRAPH in names:
        return _OLD_GRAPH
    if any(name.endswith("/constants.pkl") for name in names):
        content = "it is TorchScript"
    elif any(name.endswith("/data.pkl") for name in names):
        content = "it is a checkpoint from torch.save"
    else:
        content = "it holds no exported program"
    raise UsageError(f"{path} is not a file from torch.export.save: {content}")


@contextmanager
def _quiet() -> Iterator[None]:
    """torch logs a traceback for each format that it tries."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
