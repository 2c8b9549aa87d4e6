"""`Target`: all that a rule may know beyond its arguments."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import torch

from meta_kernels.compat import releases, switches
from meta_kernels.compat.switches import Switches
from symbolic import oracle


@dataclass(frozen=True)
class Target:
    """A GPU, with torch's switches and release. Schemas come with torch, so the release is the installed one."""

    capability: tuple[int, int] = (8, 0)
    switches: Switches = field(default=Switches(*switches.read()), repr=False, kw_only=True)
    release: tuple[int, ...] = field(default=releases.installed(), repr=False, init=False)


DEFAULT = Target()
SINCE_2_14 = DEFAULT.release >= (2, 14)


def ambient_target() -> Target:
    """The target as the caller has set torch up. Equal ones are mostly one object, so `is` spares a comparison."""
    return _with_switches(switches.read())


@lru_cache(256)
def _with_switches(values: tuple[Any, ...]) -> Target:
    return replace(DEFAULT, switches=Switches(*values))


def current_target() -> Target:
    """That of the scope whose rule is running."""
    return getattr(oracle.current.get(), "target", None) or ambient_target()


def default_dtype() -> torch.dtype:
    return current_target().switches.default_dtype
