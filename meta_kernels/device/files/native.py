"""Native code and other programs, which do not reach the disk through Python's functions."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any

from meta_kernels.compat.features import Feature, switched_off
from meta_kernels.compat.imports import OnImport
from meta_kernels.compat.patching import Change, Everywhere, Patch
from meta_kernels.device.files import landlock
from meta_kernels.device.files.calls import current_overlay, on_overlay
from meta_kernels.device.files.overlay import Overlay
from meta_kernels.device.threads import off_device, on_device, running
from meta_kernels.program.interpreter import for_real

# By module: functions that take a path, with its place among the arguments, and whether they may write it.
_TAKE_PATHS: dict[str, dict[str, tuple[int, bool]]] = {
    "sqlite3": {"connect": (0, True)},
    "cv2": {"imwrite": (0, True), "imread": (0, False)},
    "h5py": {"File.__init__": (1, True)},
    "numpy.lib._datasource": {"open": (0, True)},  # it keeps the original `open` in a table
    "pyarrow": {"memory_map": (0, False)},
    "pyarrow.parquet": {
        "ParquetWriter.__init__": (1, True),
        "ParquetFile.__init__": (1, False),
        "read_table": (0, False),
    },
    "safetensors": {"serialize_file": (1, True)},
    "sentencepiece": {"SentencePieceProcessor.LoadFromFile": (1, False)},
    "torch.autograd.profiler": {"profile.export_chrome_trace": (1, True)},
    "torch.jit": {"RecursiveScriptModule.save": (1, True), "save": (1, True), "load": (0, False)},
    "torchvision.io.image": {"write_file": (0, True), "read_file": (0, False)},
    "tokenizers": {"Tokenizer.save": (1, True), "Tokenizer.from_file": (0, False)},
}


def changes() -> list[Change]:
    programs = [
        Patch(subprocess.Popen, "__init__", on_device(_popen, current_overlay)),
        Patch(os, "system", on_device(_system, current_overlay)),
    ]
    features = {
        name: partial(Feature, f"Files of {name}", partial(_redirects, name), refusals=switched_off)
        for name in _TAKE_PATHS
    }
    return [Everywhere(programs), OnImport(features)]


def _redirects(module: str) -> list[Change]:
    patches = []
    for name, (place, writes) in _TAKE_PATHS[module].items():
        *owners, last = name.split(".")
        if not owners and not hasattr(sys.modules[module], last):  # this release has no such function
            continue
        replace = on_overlay(partial(_redirect, place, writes))
        if owners and not place:
            replace = lambda original, replace=replace: staticmethod(replace(getattr(original, "__func__", original)))  # type: ignore[misc]  # noqa: E731
        patches.append(Patch(reduce(getattr, owners, sys.modules[module]), last, replace))
    return [Everywhere(patches)]


def _redirect(place: int, writes: bool, overlay: Overlay, original: Any, /, *args: Any, **options: Any) -> Any:
    if (
        place < len(args)
        and isinstance(path := args[place], (str, os.PathLike))
        and not os.fspath(path).startswith((":", "file:"))
    ):
        mode = options.get("mode", args[place + 1] if len(args) > place + 1 else None)
        resolved = overlay.resolve(path)
        is_read = type(mode) is str and mode in ("r", "rt", "rb")
        found = overlay.writable(resolved) if writes and not is_read else overlay.locate(resolved)
        args = (*args[:place], path if found == resolved else found, *args[place + 1 :])
    with for_real():  # it may be an op on real tensors
        return original(*args, **options)


def _popen(overlay: Overlay, original: Any, /, *args: Any, **options: Any) -> None:
    if len(args) < 12:
        env = options.get("env")
        options["env"] = {**(os.environ if env is None else env), "TMPDIR": overlay.temp}
    _confined(overlay, partial(original, *args, **options))


def _system(overlay: Overlay, original: Any, command: Any) -> Any:
    return _confined(overlay, partial(original, command))


def _confined(overlay: Overlay, start: Callable[[], Any]) -> Any:
    """A program inherits the limits of the thread that starts it."""

    def work() -> tuple[bool, Any]:
        return landlock.confine([overlay.share(), *overlay.real_folders]), start()

    def in_new_thread() -> tuple[bool, Any]:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    is_confined, result = off_device(in_new_thread)
    how = "cannot write it" if is_confined else "may write it"
    running().scope.assume(
        f"another program is taken to need none of this one's files: it sees the real disk, and {how}"
    )
    return result
