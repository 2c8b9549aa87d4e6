"""What `PYTORCH_CUDA_ALLOC_CONF` would tell the allocator of a fresh process."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from meta_kernels.costs.units import MIB

# They concern the host's memory, locks or graphs' streams. The collector works only under a memory fraction.
_HARMLESS = re.compile(r"pinned_\w+:.*|backend:native|(release_lock_on|graph_capture|garbage_collection)_\w+:.*")
_NUMBERS = ("max_split_size_mb", "max_non_split_rounding_mb", "roundup_power2_divisions")


class Options(NamedTuple):
    is_expandable: bool = False
    max_split_size: int = sys.maxsize  # a block of this size or more is oversize, and is never split
    max_non_split_rounding: int = 20 * MIB  # an oversize block serves a request that is smaller by less than this
    divisions: int = 0  # requests are rounded up to one of so many sizes between two powers of two
    collects_garbage: bool = False
    unfollowed: tuple[str, ...] = ()


def configured_options(expandable_segments: bool | None = None) -> Options:
    setting = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
    given = dict(re.findall(r"(\w+)\s*:\s*(\[[^\]]*\]|[^,\s]+)", setting))
    is_expandable = given.pop("expandable_segments", "").lower() == "true"
    split, rounding, divisions = [int(given.pop(name)) if given.get(name, "").isdecimal() else 0 for name in _NUMBERS]
    default = Options()
    return Options(
        is_expandable if expandable_segments is None else expandable_segments,
        split * MIB or default.max_split_size,
        rounding * MIB or default.max_non_split_rounding,
        divisions,
        "garbage_collection_threshold" in given,
        tuple(name for name, value in given.items() if not _HARMLESS.fullmatch(f"{name}:{value}")),
    )
