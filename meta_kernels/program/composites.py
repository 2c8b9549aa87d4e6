"""What the results of a composite op share with its operands, which only torch's definition of it can tell."""

from __future__ import annotations

from functools import partial
from typing import Any

from meta_kernels.core.aliasing import Aliasing
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import result_at
from meta_kernels.program.steps import Step
from meta_kernels.tensors.fallbacks import shared_storage
from meta_kernels.tensors.trees import map_tree
from symbolic import Undecided

# For each result, the places of the operands that it may be a view of, and whether it is one at every size.
Sharing = list[tuple[list[int], bool]]


def sharing(scope: Scope, step: Step, count: int) -> Sharing:
    """`reshape` and the like copy less at small sizes, so the definition is also run at the smallest."""
    generic = Scope()
    generic.facts, generic.requirements, generic.guards = scope.facts.copy(), scope.requirements[:], scope.guards[:]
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
