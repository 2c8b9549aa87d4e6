"""Imports a module that the program has written. Python's own importer goes straight to the disk."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import zipimport
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import PurePath
from typing import Any

from meta_kernels.compat.patching import Change, Patch, Rollback
from meta_kernels.device.files.checkpoints import real_path
from meta_kernels.device.files.overlay import os_error
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active, off_device, on_device


def changes() -> list[Change]:
    readers = {"get_data": _get_data, "path_stats": _path_stats}
    return [_add_finder, *[Patch(SourceFileLoader, name, on_device(read)) for name, read in readers.items()]]


def _is_changed(session: Session, path: str) -> bool:
    if (overlay := session.log.overlay) is None or overlay.is_empty:
        return False
    return bool(off_device(lambda: overlay.locate(place := overlay.resolve(path)) != place))


def _get_data(session: Session, original: Any, loader: Any, path: str) -> Any:
    return original(loader, real_path(session, path) if _is_changed(session, path) else path)


def _path_stats(session: Session, original: Any, loader: Any, path: str) -> Any:
    """Without them, no bytecode is read or cached."""
    if _is_changed(session, path):
        raise os_error(errno.ENOENT, path)
    return original(loader, path)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if (session := active()) is None or session.log.overlay is None or session.log.overlay.is_empty:
            return None
        folders = [folder for folder in path or sys.path if type(folder) is str]
        stems = [os.path.join(folder, name.rpartition(".")[2]) for folder in folders]
        files = [file for stem in stems for file in (os.path.join(stem, "__init__.py"), f"{stem}.py")]
        found = next((file for file in files if _is_changed(session, file) and os.path.isfile(file)), None)
        if found is not None:
            return spec_from_file_location(name, found)
        return next(filter(None, (_in_archive(session, name, folder) for folder in folders)), None)


def _in_archive(session: Session, name: str, folder: str) -> ModuleSpec | None:
    """The folder may be a zip, or lie in one."""
    archive = next(filter(os.path.exists, map(str, [PurePath(folder), *PurePath(folder).parents])), "")
    if os.path.isfile(archive) and _is_changed(session, archive):
        inside = os.path.normpath(os.path.join(real_path(session, archive), os.path.relpath(folder, archive)))
        with contextlib.suppress(zipimport.ZipImportError):
            return zipimport.zipimporter(inside).find_spec(name)
    return None


def _add_finder(rollback: Rollback) -> None:
    finder = _Finder()
    rollback.add(lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None)
    sys.meta_path.append(finder)
