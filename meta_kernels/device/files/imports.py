"""Imports from the view of the disk. Python's own importer goes straight to the real one."""

from __future__ import annotations

import errno
import os
import sys
import zipimport
from functools import partial
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import PurePath
from typing import Any

from meta_kernels.compat.patching import Change, Patch, Rollback
from meta_kernels.device.files.calls import current_overlay
from meta_kernels.device.files.overlay import Overlay, os_error
from meta_kernels.device.threads import off_device, on_device


def changes() -> list[Change]:
    return [
        _add_path_hook,
        Patch(FileFinder, "find_spec", on_device(_find_spec, current_overlay)),
        Patch(SourceFileLoader, "get_data", on_device(_get_data, current_overlay)),
        Patch(SourceFileLoader, "path_stats", on_device(_path_stats, current_overlay)),
    ]


def _is_touched(overlay: Overlay, path: str) -> bool:
    try:
        return not overlay.is_empty and off_device(lambda: overlay.is_touched(overlay.resolve(path)))
    except OSError:  # the real path leads nowhere either, or reading it will say so
        return False


def _get_data(overlay: Overlay, original: Any, loader: Any, path: str) -> Any:
    return original(loader, off_device(lambda: overlay.readable(path)) if _is_touched(overlay, path) else path)


def _path_stats(overlay: Overlay, original: Any, loader: Any, path: str) -> Any:
    """Without them, no bytecode is read or cached."""
    if _is_touched(overlay, path):
        raise os_error(errno.ENOENT, path)
    return original(loader, path)


def _find_spec(overlay: Overlay, original: Any, finder: Any, name: str, target: Any = None) -> ModuleSpec | None:
    """In one folder. Python's own code goes through the folders in order, and joins the parts of a namespace."""
    if not _is_touched(overlay, finder.path):
        return original(finder, name, target)  # type: ignore[no-any-return]
    stem = os.path.join(overlay.shown(finder.path), name.rpartition(".")[2])
    if os.path.isfile(package := os.path.join(stem, "__init__.py")):
        return spec_from_file_location(name, package)
    real: ModuleSpec | None = original(finder, name, target)
    if real and real.origin and os.path.isfile(real.origin):  # such as an extension module
        return real
    if os.path.isfile(f"{stem}.py"):
        return spec_from_file_location(name, f"{stem}.py")
    if not os.path.isdir(stem):
        return None
    portion = ModuleSpec(name, None)
    portion.submodule_search_locations = [stem]
    return portion


def _finder_for(rollback: Rollback, entry: str) -> Any:
    """For a folder or a zip that only the view has. The entry may lie inside the zip."""
    if overlay := current_overlay():
        found = next(filter(os.path.exists, map(str, [PurePath(entry), *PurePath(entry).parents])), "")
        if found and off_device(lambda: overlay.locate(place := overlay.resolve(found)) != place):
            rollback.add(sys.path_importer_cache.pop, entry, None)
            if os.path.isdir(entry):
                return FileFinder(entry, (SourceFileLoader, SOURCE_SUFFIXES))
            archive = off_device(lambda: overlay.readable(found))
            return zipimport.zipimporter(os.path.normpath(os.path.join(archive, os.path.relpath(entry, found))))
    raise ImportError("the view has it as the disk does", path=entry)


def _add_path_hook(rollback: Rollback) -> None:
    hook = partial(_finder_for, rollback)
    rollback.add(lambda: sys.path_hooks.remove(hook) if hook in sys.path_hooks else None)
    sys.path_hooks.insert(0, hook)
