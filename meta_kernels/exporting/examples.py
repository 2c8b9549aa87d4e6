"""The example call, with a dimension for each axis of its tensors."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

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
    place: int  # of the tensor, among the leaves
    key: str  # what export calls that place
    path: str  # the way to the tensor among the arguments
    dim: Dim
    declared: Size | None  # what the user said of it: a spec's size, or the int at which it is marked static

    @property
    def example(self) -> int:
        return self.tensor.shape[self.index]

    def __str__(self) -> str:
        return f"{self.path}.shape[{self.index}]"


class Examples:
    """Holds aliases of the user's tensors, since export leaves marks on those that it is given.

    A tensor is known by its place among the leaves. A container such as a cache may copy the tensors that it is built
    from, take nothing but tensors, and be changed by the model.
    """

    def __init__(self, model: torch.nn.Module, args: Any, kwargs: Any, hints: Mapping[str, int] | None) -> None:
        self.model = model
        kwargs = {name: kwargs[name] for name in inspect.signature(model.forward).parameters if name in kwargs} | kwargs
        given, self._tree = pytree.tree_flatten((args, kwargs))
        self.sizes = _example_sizes(self.caller(model), given, hints)  # of the dimensions in the user's specs
        first: dict[int, int] = {}
        self._places = [first.setdefault(id(x), at) if torch.is_tensor(x) else at for at, x in enumerate(given)]
        made = {at: self._example(given[at]) for at in self._places}
        self._leaves = [made[at] for at in self._places]
        self.args, self.kwargs = pytree.tree_unflatten(self._leaves, self._tree)
        self.axes: list[Axis] = []
        names = {dim.name for dim in self.sizes}
        for at, (key, path) in enumerate(export_guards.paths(model, self.args, self.kwargs)):
            if _is_dense(tensor := made.get(at)):
                is_spec = isinstance(given[at], TensorSpec)
                for index, size in enumerate(given[at].shape):
                    dim = Dim(unused_name(f"{path}_{index}", names), min=min(tensor.shape[index], 1))
                    declared = size if is_spec or index in export_guards.static_axes(given[at]) else None
                    self.axes.append(Axis(tensor, index, at, key, path, dim, declared))

    def caller(self, module: Any) -> Callable[[list[Any]], Any]:
        """The module as a function of the leaves."""
        tree = self._tree

        def call(leaves: list[Any]) -> Any:
            args, kwargs = pytree.tree_unflatten(leaves, tree)
            return module(*args, **kwargs)

        return call

    def dynamic_shapes(self, entries: Mapping[Axis, Any]) -> dict[str, Any]:
        """Nested as export takes it. An axis that has no entry is static."""
        found = [{axis.index: x for axis, x in entries.items() if axis.place == at} or None for at in self._places]
        return export_guards.nested(found, self.model, self.args, self.kwargs)

    def resized(self, make: Callable[[torch.Tensor, dict[int, Any]], Any], size: Callable[[Axis], Any]) -> list[Any]:
        """The leaves, with `make(tensor, sizes by axis)` in place of each dense tensor."""
        made = {
            at: make(x, {axis.index: size(axis) for axis in self.axes if axis.place == at}) if _is_dense(x) else x
            for at, x in enumerate(self._leaves)
            if self._places[at] == at
        }
        return [made[at] for at in self._places]

    def _example(self, leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            return _allocate(result_at(leaf, self.sizes))
        return leaf.detach().requires_grad_(leaf.requires_grad) if isinstance(leaf, torch.Tensor) else leaf


def _is_dense(leaf: Any) -> TypeGuard[torch.Tensor]:
    """Any other tensor stays static."""
    return isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided and not leaf.is_nested


def unused_name(text: str, taken: set[str]) -> str:
    """An identifier like `text`, which is added to `taken`."""
    name = re.sub(r"[\W_]+", "_", text).strip("_")
    name = name if name.isidentifier() else f"dim_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _example_sizes(run: Any, leaves: list[Any], hints: Mapping[str, int] | None) -> dict[Dim, int]:
    """Sizes at which the model runs: generic ones, as a trace takes, but small for what only counts a batch."""
    specs = [leaf for leaf in leaves if isinstance(leaf, TensorSpec)]
    dims = sorted(symbols_of(size for spec in specs for size in (*spec.shape, *spec.stride)), key=str)
    if not dims:
        return {}
    try:
        report = trace(run, leaves, hints=hints)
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
