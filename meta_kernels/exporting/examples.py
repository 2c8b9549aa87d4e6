"""The example call, with a dimension for each axis of its tensors."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from meta_kernels.compat import export_guards, pytree
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.hints import is_within
from meta_kernels.core.scope import depends_on_values
from meta_kernels.core.spec import TensorSpec, result_at
from meta_kernels.tracing.entry import trace
from symbolic import Dim, Size, Undecided
from symbolic.evaluation import truth_at
from symbolic.expr import symbols_of
from symbolic.witness import find_sizes

_LARGEST_FILLED = 2**26  # elements. Export reads no values, so a larger example is left untouched in memory.


@dataclass(frozen=True, eq=False)
class Axis:
    tensor: torch.Tensor
    index: int
    path: str  # the way to the tensor among the arguments
    dim: Dim
    declared: Size | None  # what the user said of it: a spec's size, or the int at which it is marked static

    @property
    def example(self) -> int:
        return self.tensor.shape[self.index]

    def __str__(self) -> str:
        return f"{self.path}.shape[{self.index}]"


class Examples:
    """Holds aliases of the user's tensors, since export leaves marks on those that it is given."""

    def __init__(self, model: torch.nn.Module, args: Any, kwargs: Any, hints: Mapping[str, int] | None) -> None:
        self.model = model
        self.sizes = _example_sizes(model, args, kwargs, hints)  # of the dimensions in the user's specs
        tensors: dict[int, torch.Tensor] = {}
        declared: dict[int, dict[int, Size]] = {}

        def example(leaf: Any) -> Any:
            if isinstance(leaf, TensorSpec):
                tensor = _allocate(result_at(leaf, self.sizes))
                declared[id(tensor)] = dict(enumerate(leaf.shape))
                return tensor
            if isinstance(leaf, torch.Tensor) and id(leaf) not in tensors:
                tensor = tensors[id(leaf)] = leaf.detach().requires_grad_(leaf.requires_grad)
                declared[id(tensor)] = {index: leaf.shape[index] for index in export_guards.static_axes(leaf)}
            return tensors.get(id(leaf), leaf)

        self.args, self.kwargs = pytree.tree_map(example, (args, kwargs))
        self.axes: list[Axis] = []
        names = {dim.name for dim in self.sizes}
        for path, leaf in export_guards.named_arguments(model, self.args, self.kwargs):
            if (said := declared.pop(id(leaf), None)) is not None:
                for index in range(leaf.ndim):
                    dim = Dim(unused_name(f"{path}_{index}", names), min=min(leaf.shape[index], 1))
                    self.axes.append(Axis(leaf, index, path, dim, said.get(index)))

    def dynamic_shapes(self, entries: Mapping[Axis, Any]) -> dict[str, Any]:
        """Nested as export takes it. An axis that has no entry is static."""

        def of_leaf(leaf: Any) -> Any:
            return {axis.index: entry for axis, entry in entries.items() if axis.tensor is leaf} or None

        return export_guards.map_arguments(of_leaf, self.model, self.args, self.kwargs)

    def resized(self, make: Callable[[torch.Tensor, dict[int, Any]], Any], size: Callable[[Axis], Any]) -> Any:
        """The args and kwargs, with `make(tensor, sizes by axis)` in place of each tensor."""
        sizes: dict[int, dict[int, Any]] = {}
        for axis in self.axes:
            sizes.setdefault(id(axis.tensor), {})[axis.index] = size(axis)
        made: dict[int, Any] = {}

        def convert(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor) and id(leaf) not in made:
                made[id(leaf)] = make(leaf, sizes.get(id(leaf), {}))
            return made.get(id(leaf), leaf)

        return pytree.tree_map(convert, (self.args, self.kwargs))


def unused_name(text: str, taken: set[str]) -> str:
    """An identifier like `text`, which is added to `taken`."""
    name = re.sub(r"[\W_]+", "_", text).strip("_")
    name = name if name.isidentifier() else f"dim_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _example_sizes(model: Any, args: Any, kwargs: Any, hints: Mapping[str, int] | None) -> dict[Dim, int]:
    """Sizes at which the model runs: generic ones, as a trace takes, but small for what only counts a batch."""
    specs = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, TensorSpec)]
    dims = sorted(symbols_of(size for spec in specs for size in (*spec.shape, *spec.stride)), key=str)
    if not dims:
        return {}
    try:
        report = trace(lambda args, kwargs: model(*args, **kwargs), args, kwargs, hints=hints)
    except (UnsupportedOp, Undecided) as error:
        report = error.report  # type: ignore[union-attr]
    conditions = [c.condition for c in report.requirements + report.guards if not depends_on_values(c.condition)]
    given = {dim: hints[dim.name] for dim in dims if hints and dim.name in hints}
    free = [dim for dim in dims if dim not in given]
    sizes = find_sizes(free, conditions, given)
    if sizes is None:
        raise Undecided("found no sizes at which the model runs; give example tensors in place of the specs")
    inner = symbols_of(size for spec in specs for size in (spec.shape[1:] or spec.shape))
    for dim in free:
        for small in () if dim in inner else range(3, min(sizes[dim], 64)):
            tried = sizes | {dim: small}
            if small not in sizes.values() and is_within(dim, small) and all(truth_at(c, tried) for c in conditions):
                sizes = tried
                break
    return sizes


def _allocate(spec: Any) -> torch.Tensor:
    has_device = spec.device.type != "cuda" or torch.cuda.is_available()
    if not has_device:
        raise ValueError(f"export needs an example on {spec.device}, which this machine lacks; use cpu or meta")
    tensor = torch.empty_strided(spec.shape, spec.stride, dtype=spec.dtype, device=spec.device)
    if math.prod(spec.shape) <= _LARGEST_FILLED:
        tensor.fill_(1)
    return tensor.requires_grad_(spec.requires_grad)
