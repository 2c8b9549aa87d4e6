"""`assert_fits`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from meta_kernels.costs.units import format_bytes, parse_bytes
from meta_kernels.testing.subject import Subject


def assert_fits(
    fn: Any,
    /,
    *inputs: Any,
    sizes: Mapping[str, int] | None = None,
    capacity: int | float | str | None = None,
    **kwargs: Any,
) -> None:
    """Raises `AssertionError` if `fn(*inputs, **kwargs)` would run out of memory on any of its GPUs.

    fn: a function or module, as `trace` takes it, or a graph, as `propagate` does. `device=` goes to `trace`.
    sizes: by name. A dimension that is left out takes its `max`.
    capacity: in bytes, or as "40GB". By default the target's memory, less an allowance for the CUDA context.
    """
    __tracebackhide__ = True
    limit = None if capacity is None else parse_bytes(capacity)
    given = {str(name): size for name, size in (sizes or {}).items()}
    subject = Subject(fn, inputs, kwargs)
    if unknown := given.keys() - {dim.name for dim in subject.dims}:
        known = ", ".join(map(str, subject.dims)) or "none"
        raise ValueError(f"there is a size for {', '.join(sorted(unknown))}, but the dimensions are: {known}")
    for dim in (dim for dim in subject.dims if dim.name not in given):
        if dim.max is None:
            raise ValueError(f"{dim} has no size: give it in `sizes`, or give the dimension a `max`")
        given[dim.name] = dim.max - dim.max % dim.multiple_of
    report = subject.follow({dim: given[dim.name] for dim in subject.dims})
    if report.error is not None:
        raise report.error
    for memory in report.memory().of_each_gpu():
        if not memory.fits(given, limit):
            where = f" at {', '.join(f'{name}={size}' for name, size in given.items())}" if given else ""
            problem = f"does not fit in {format_bytes(limit or memory.capacity or 0)} on {memory.device}{where}"
            notes = [f"  {note}" for note in memory.notes]
            raise AssertionError("\n".join([f"{problem}: {memory.at(given)}", *notes]))
    for warning in report.memory().warnings:
        warnings.warn(f"it fits, but: {warning}", stacklevel=2)
