"""Finds the user's line among the Python frames."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import sys
import traceback
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch

import symbolic
from meta_kernels.compat.ops import run_composite
from meta_kernels.core.errors import Origin

Place = tuple[str, int]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_PACKAGE = str(Path(__file__).parents[2])
_OURS = (_PACKAGE + os.sep, os.path.dirname(symbolic.__file__) + os.sep)
_MODULES = os.path.join(_TORCH, "nn", "modules", "")
_ENTRIES = os.path.join(_PACKAGE, "device", "levels.py"), os.path.join(_PACKAGE, "device", "lanes.py")
_CALL_TORCH = os.path.join(_PACKAGE, "device", "functions", ""), os.path.join(_PACKAGE, "tensors", "devices.py")
_USER, _LIBRARY, _BUILT_IN_MODULE, _START = range(4)


@lru_cache(4096)
def _kind(file: str) -> int:
    if file in _ENTRIES:
        return _START
    if file.startswith(_MODULES) and not file.endswith("module.py"):
        return _BUILT_IN_MODULE
    return _LIBRARY if file.startswith((_TORCH, *_OURS)) or file == contextlib.__file__ else _USER


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def is_the_commands(file: str) -> bool:
    """It builds models and steps, as a user's program does."""
    return file.startswith(os.path.join(_PACKAGE, "cli", ""))


def is_torchs(file: str) -> bool:
    return file.startswith(_TORCH)


@lru_cache(4096)
def is_users(file: str) -> bool:
    return _kind(file) == _USER


@lru_cache(4096)
def is_own_code(file: str | None) -> bool:
    """Whether the user wrote it: it is of no installed package, and not of Python itself."""
    if file is None or _kind(file) != _USER or file.startswith(("<frozen", os.path.dirname(os.__file__) + os.sep)):
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def is_entry(file: str) -> bool:
    return file in _ENTRIES


def current_place() -> Place | None:
    """The innermost line of the program that is outside torch; failing that, of a `torch.nn` module."""
    frame: FrameType | None = sys._getframe(2)
    fallback = None
    while frame is not None:
        file = frame.f_code.co_filename
        if (kind := _kind(file)) != _LIBRARY:
            if kind == _USER:
                return file, frame.f_lineno
            if kind == _START:
                break
            fallback = fallback or frame
        frame = frame.f_back
    return fallback and (fallback.f_code.co_filename, fallback.f_lineno)


def locals_of(frame: FrameType, *, is_traced: bool = False) -> dict[str, Any]:
    """`is_traced` for the frame of a `sys.settrace` callback, whose variables Python 3.11 would otherwise unbind."""
    code, variables = frame.f_code, frame.f_locals
    found, is_snapshot = dict(variables), type(variables) is dict and code.co_flags & inspect.CO_OPTIMIZED
    if is_snapshot and not is_traced and {"locals", "vars"}.isdisjoint(code.co_names):
        variables.clear()  # before Python 3.13 the frame keeps this copy, which would keep tensors alive
    return found


def origin_at(place: Place | None, op: str | None = None, module: str | None = None) -> Origin:
    if place is None:
        return Origin(op, module=module or None)
    return Origin(op, None, module or None, *place, linecache.getline(*place).strip() or None)


def place_of_error(error: BaseException, module: str | None) -> Origin:
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return innermost(places, module)


def innermost(places: list[Place], module: str | None = None) -> Origin:
    """The last of the user's lines in a stack; failing that, of a `torch.nn` module."""
    found = [p for p in places if _kind(p[0]) == _USER] or [p for p in places if _kind(p[0]) == _BUILT_IN_MODULE]
    return origin_at(found[-1] if found else None, module=module)


def is_raised_by_torch(error: BaseException) -> bool:
    """By a check in torch's Python, or in its C++ under the function mode."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    code = frame.f_code
    if code.co_filename.startswith(_TORCH) or code is run_composite.__code__:
        return True
    return code.co_filename.startswith(_CALL_TORCH)


def is_raised_in(error: BaseException, module: str) -> bool:
    """Whether the last frame that is not ours is of the module, given by its dotted name."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if not is_ours(frame.f_code.co_filename)]
    return bool(frames) and frames[-1].f_globals.get("__name__") == module


def is_called_by(*packages: str) -> bool:
    """Whether the caller of the function that asks is in one of the packages."""
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] in packages


def is_called_from(package: str) -> bool:
    """Whether the nearest caller that is not ours is in the package, given by its dotted name."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith(package)
