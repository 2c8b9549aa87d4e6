"""What the results of a composite op share with its operands, which only torch's definition of it can tell."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.ops import run_composite
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import operator_for
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import result_at
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.fallbacks import shared_storage
from meta_kernels.tensors.mode import SpecMode, from_specs
from meta_kernels.tensors.tensor import SpecTensor, wrap
from meta_kernels.tensors.trees import map_tree, tensors_in
from symbolic import Undecided

if TYPE_CHECKING:
    from meta_kernels.program.run import Run

# For each result, the places of the operands that it may be a view of, and whether it is one at every size.
Sharing = list[tuple[list[int], bool]]


def sharing(scope: Scope, step: Step, count: int) -> Sharing:
    """`reshape` and the like copy less at small sizes, so the definition is also run at the smallest."""
    generic = _copy_of(scope)
    runs = [_shared(generic, step, {})]
    if symbols := (*scope.dims.values(), *scope.unknowns):
        smallest = {dim: max(dim.min + -dim.min % dim.multiple_of, 1) for dim in symbols}
        runs.append(_shared(Scope(), step, smallest))
    if len(runs[0]) != count:
        is_fresh = step.operator is not None and step.operator.aliasing is Aliasing.FRESH
        return [([] if is_fresh else list(range(len(step.operands))), False)] * count
    is_general = len(generic.guards) == len(scope.guards)
    found = zip(*[places for places in runs if len(places) == count], strict=True)
    return [(sorted(set(each) - {None}), is_general and each[0] is not None) for each in found]


def _shared(scratch: Scope, step: Step, sizes: Any) -> list[Any]:
    """Nothing if the definition cannot be run."""
    assert step.operator is not None
    names = step.operator.signature.names
    given = [name for name in names if name in step.kwargs]
    if given != list(step.kwargs) and len(step.operands) > 1:  # the places count in the schema's order
        return []
    try:
        with scratch:
            return shared_storage(step.operator, *map_tree(partial(result_at, values=sizes), (step.args, step.kwargs)))
    except (ShapeError, UnsupportedOp, Undecided):
        return []


def opened(run: Run, step: Step) -> Sequence[Tensor]:
    """Adds to `run` the steps of torch's definition of a composite, and returns its results.

    There are none if the definition cannot be run, or is run differently at some sizes.
    """
    assert step.operator is not None
    scratch = _copy_of(run.scope)

    def tensor(value: Any) -> Any:
        if type(value) is not Tensor:
            return list(map(tensor, value)) if type(value) is tuple else from_specs(value)
        (x := wrap(value.spec)).record = value
        return x

    args, kwargs = step.arguments()
    try:
        with scratch, compat.without_torch_function(), compat.below_autograd(), _Recorder(scratch, run):
            result = run_composite(step.operator.op, tensor(args), {name: tensor(x) for name, x in kwargs.items()})
    except (RuntimeError, Undecided):
        return ()
    records = [getattr(x, "record", None) for x in tensors_in(result)]
    is_alike = [x and x.spec.shape for x in records] == [x.spec.shape for x in step.results]
    return [x.now() for x in records] if is_alike and len(scratch.guards) == len(run.scope.guards) else ()  # type: ignore[union-attr]


class _Recorder(SpecMode):
    def __init__(self, scope: Scope, run: Run) -> None:
        super().__init__(scope, opens_composites=True)
        self._run = run

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, tensors = operator_for(op), list[SpecTensor]()
        if operator.is_query or operator.is_composite:
            return super().__torch_dispatch__(op, types, args, kwargs)
        specs, named = (
            self.to_specs(args, tensors),
            {name: self.to_specs([x], tensors)[0] for name, x in (kwargs or {}).items()},
        )
        if any(x.record is None for x in tensors) or operator.reads_values:
            raise Undecided("the definition makes or reads a real tensor")
        result = super().__torch_dispatch__(op, types, args, kwargs)
        step = Step(operator, specs, named, [x.record for x in tensors], self.to_specs([result], [])[0], None)
        for x, record in zip(tensors_in(result), self._run.add(step).results, strict=True):
            x.record = record
        return result


def _copy_of(scope: Scope) -> Scope:
    copy = Scope()
    copy.facts, copy.requirements, copy.guards = scope.facts.copy(), scope.requirements[:], scope.guards[:]
    return copy
