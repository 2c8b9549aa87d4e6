"""torch's settings, which a trace puts back unless another thread has set them meanwhile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from meta_kernels.compat import switches
from meta_kernels.compat.patching import Rollback
from meta_kernels.device.threads import active

_saved: dict[int, list[Any]] = {}  # for each running trace


def keep(rollback: Rollback) -> None:
    saved = switches.read_all()
    rollback.add(switches.restore_all, saved)
    rollback.add(_saved.pop, id(saved), None)
    _saved[id(saved)] = saved


def watching(setter: Callable[..., Any]) -> Callable[..., Any]:
    def set_to(*args: Any, **kwargs: Any) -> Any:
        if active():
            return setter(*args, **kwargs)
        before, result, after = switches.read_all(), setter(*args, **kwargs), switches.read_all()
        for saved in list(_saved.values()):
            saved[:] = [new if new != old else own for own, old, new in zip(saved, before, after, strict=True)]
        return result

    return set_to
