"""Imports from the view of the disk. Python's own importer goes straight to the real one."""

from __future__ import annotations

import errno
import os
import py_compile
import sys
import zipimport
from functools import partial
from importlib.machinery import (
    BYTECODE_SUFFIXES,
    EXTENSION_SUFFIXES,
    SOURCE_SUFFIXES,
    FileFinder,
    ModuleSpec,
    SourceFileLoader,
)
from importlib.util import cache_from_source, spec_from_file_location
from pathlib import PurePath
from typing import Any

from meta_kernels.compat.patching import Change, Patch, Rollback
from meta_kernels.device.files.calls import current_overlay
from meta_kernels.device.files.overlay import Overlay, os_error
from meta_kernels.device.threads import off_device, on_device

_SUFFIXES = *EXTENSION_SUFFIXES, *SOURCE_SUFFIXES, *BYTECODE_SUFFIXES  # in Python's order


def changes() -> list[Change]:
    return [
        _add_path_hook,
        Patch(FileFinder, "find_spec", on_device(_find_spec, current_overlay)),
        Patch(SourceFileLoader, "get_data", on_device(_get_data, current_overlay)),
        Patch(SourceFileLoader, "path_stats", on_device(_path_stats, current_overlay)),
        Patch(py_compile, "compile", on_device(_compile, current_overlay)),
    ]


def _differs(overlay: Overlay, path: str) -> bool:
    """Whether the path, or one below it, may lead to something else in the view than on the disk."""

    def differs() -> bool:
        return overlay.is_touched(place := overlay.resolve(path)) or (place != path and place != os.path.realpath(path))

    try:
        return not overlay.is_empty and off_device(differs)
    except OSError:  # the view has nothing there
        return True


def _readable(overlay: Overlay, path: str) -> str:
    return off_device(lambda: overlay.readable(path))


def _get_data(overlay: Overlay, original: Any, loader: Any, path: str) -> Any:
    return original(loader, path if overlay.is_empty else _readable(overlay, path))


def _path_stats(overlay: Overlay, original: Any, loader: Any, path: str) -> Any:
    """Without them, no bytecode is read or cached."""
    if _differs(overlay, path):
        raise os_error(errno.ENOENT, path)
    return original(loader, path)


def _compile(
    overlay: Overlay, original: Any, file: Any, cfile: Any = None, dfile: Any = None, *args: Any, **options: Any
) -> Any:
    """It writes as the importer does."""
    target = cfile or cache_from_source(file)
    os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    real = off_device(lambda: (overlay.readable(file), overlay.writable(overlay.resolve(target), keeps=False)))
    return off_device(lambda: original(*real, dfile or file, *args, **options)) and target


def _find_spec(overlay: Overlay, original: Any, finder: Any, name: str, target: Any = None) -> ModuleSpec | None:
    """In one folder. Python's own code goes through the folders in order, and joins the parts of a namespace."""
    if not _differs(overlay, finder.path):
        return original(finder, name, target)  # type: ignore[no-any-return]
    stem = os.path.join(overlay.shown(finder.path), name.rpartition(".")[2])
    is_folder = os.path.isdir(stem)
    for start in [os.path.join(stem, "__init__")] * is_folder + [stem]:
        for suffix in _SUFFIXES:
            if os.path.isfile(file := start + suffix):
                return spec_from_file_location(name, file if suffix in SOURCE_SUFFIXES else _readable(overlay, file))
    if not is_folder:
        return None
    portion = ModuleSpec(name, None)
    portion.submodule_search_locations = [stem]
    return portion


def _finder_for(rollback: Rollback, entry: str) -> Any:
    """For an entry that the view has otherwise than the disk. It may lie in a zip. None keeps later hooks off it."""
    if not (overlay := current_overlay()):
        raise ImportError("there is no view", path=entry)
    found = next(filter(os.path.exists, map(str, [PurePath(entry), *PurePath(entry).parents])), "")
    is_gone = os.path.isdir(found) and not os.path.exists(entry or ".") and _differs(overlay, entry)
    if not (is_gone or (found and off_device(lambda: overlay.readable(found) != os.path.realpath(found)))):
        raise ImportError("the view has it as the disk does", path=entry)
    rollback.add(sys.path_importer_cache.pop, entry, None)
    if is_gone:
        return None
    if os.path.isdir(entry):
        return FileFinder(entry, (SourceFileLoader, SOURCE_SUFFIXES))
    inside = os.path.join(_readable(overlay, found), os.path.relpath(entry, found))
    try:
        return zipimport.zipimporter(os.path.normpath(inside))
    except zipimport.ZipImportError:
        return None


def _add_path_hook(rollback: Rollback) -> None:
    hook = partial(_finder_for, rollback)
    rollback.add(lambda: sys.path_hooks.remove(hook) if hook in sys.path_hooks else None)
    sys.path_hooks.insert(0, hook)
