"""Finds the spec tensors that outlive their trace, and takes them out of the caches that hold them."""

from __future__ import annotations

import functools
import gc
import sys
import warnings
from types import FrameType
from typing import Any

from meta_kernels.device.state.frames import is_ours
from meta_kernels.device.state.log import Log
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing.state.reach import LruCache

_SAMPLE = 24  # objects whose holders are looked for at once, as each makes the search slower
_DEPTH = 5  # of containers and objects between a tensor and its holder


def evict(log: Log) -> None:
    """Searching the heap is slow, so it is done only if a finaliser has not run."""
    for generation in (1, 2):
        if log.alive:
            gc.collect(generation)
    if log.alive:
        for holder in sorted(_climb([x for x in gc.get_objects() if type(x) is SpecTensor and x.owner is log])):
            message = f"{holder} was given a tensor of a trace, which has no values and raises an error when used"
            warnings.warn(message, RuntimeWarning, stacklevel=_users_level())


def _climb(tensors: list[Any]) -> set[str]:
    """Goes from the tensors up through containers to what holds those. Names the holders that cannot be mended."""
    holders: set[str] = set()
    level = reached = {id(x): x for x in tensors}
    tensors.clear()
    for _ in range(_DEPTH):
        sample = list(level.values())[:: 1 + len(level) // _SAMPLE]
        referrers = [x for x in gc.get_referrers(*sample) if x is not level and x is not reached and x is not sample]
        level = {id(x): x for x in referrers if isinstance(x, (tuple, list, dict)) and id(x) not in reached}
        for x in referrers:
            if isinstance(x, LruCache):
                x.cache_clear()
            elif not isinstance(x, (tuple, list, FrameType, SpecTensor)):
                holders.update(_mend(x, reached))
        level = {key: x for key, x in level.items() if not _is_globals(x)}
        if not level:
            break
        reached.update(level)
    return holders


def _mend(holder: Any, reached: dict[int, Any]) -> list[str]:
    """Forgets what a variable's dict or a `cached_property` has cached. Any other variable's old value is lost."""
    if isinstance(holder, dict):
        variables, owner = holder if _is_globals(holder) else {}, holder.get("__name__")
    else:
        variables, owner = getattr(holder, "__dict__", {}), type(holder).__qualname__
    unmended = []
    for name, value in list(variables.items()):
        if id(value) not in reached or str(type(holder).__module__).startswith("meta_kernels"):
            continue
        if isinstance(getattr(type(holder), name, None), functools.cached_property):
            del variables[name]
        elif isinstance(value, dict):
            for key in [key for key, item in value.items() if id(item) in reached]:
                del value[key]
        else:
            unmended.append(f"{owner}.{name}")
    return unmended


def _is_globals(x: Any) -> bool:
    return type(x) is dict and "__builtins__" in x


def _users_level() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return level
