"""Results that are views to autograd in eager, and not in a trace, which answered their composite whole.

`linear` returns a view of a product that nobody else holds. That shows only in what autograd refuses to do with it, so
the composite's definition is consulted only then.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.compat import views
from meta_kernels.compat.ops import has_kernel, is_composite, run_composite
from meta_kernels.core.checks import fail
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, result_at
from meta_kernels.device.state import history
from meta_kernels.device.threads import running
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.mode import SpecMode, from_specs
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import flat, map_tree, tensors_in
from symbolic import Dim, Expr, Undecided, eq

_SMALL = 3  # stands for a size that values decide
_DETACH = torch.ops.aten.detach.default


def check_write(run: Run, operator: Operator, tensors: list[SpecTensor]) -> None:
    """Autograd cannot record a write to a view that was made with grad mode off. Call it with grad mode on."""
    if operator.signature.written[:1] != [0]:
        return
    with compat.without_torch_function():
        history.check_write(x := views.base_of(tensors[0]))
        if not views.is_leaf_or_function_output(x) or (made := _whole_result(run, x)) is None:
            return
        sources = tensors[:1] if operator.is_inplace_view or operator.name.startswith("aten._foreach_") else tensors
        is_recorded = (x.dtype.is_floating_point or x.dtype.is_complex) and any(y.requires_grad for y in sources)
        if is_recorded and not _had_grad_mode(run, made.step) and _is_view(run, made):
            reason = "{} returned a view with grad mode off, which cannot be modified in place with it on"
            fail(reason, run.steps[made.step].op)


def check_replayed(tensors: Iterable[Any]) -> None:
    """Call it where it shows whether they are views. The result of a replayed module may not say so."""
    if any(type(x) is SpecTensor and x.memory.hides_view for x in tensors):
        running().blocks.give_up("the program needs an output to be a view")


def check_detach(run: Run, x: SpecTensor) -> None:
    check_replayed([x])
    if not x.memory.is_inference and (made := _whole_result(run, x)) and _is_view(run, made):
        fail("{} returned a view, which cannot be detached in place", run.steps[made.step].op)


def _whole_result(run: Run, x: Any) -> Tensor | None:
    """The tensor's first record, if a composite made it that eager would have opened."""
    if type(x) is not SpecTensor or x.record is None or x.owner is None or x.owner.run is not run:  # type: ignore[attr-defined]
        return None
    made: Tensor = x.record.first or x.record
    step = run.steps[made.step]
    operator = step.operator
    if operator is None or not operator.is_composite or operator.aliasing is not Aliasing.FRESH:
        return None
    if has_kernel(operator.op.name(), made.spec.device.type.upper()) or made not in step.results:
        return None
    # Eager's CPU kernel makes no view. torch's definition passes it by for a tensor subclass.
    return None if step.op == "aten.max_pool1d" and not made.spec.is_cuda else made


def _had_grad_mode(run: Run, at: int) -> bool:
    contexts = (value for start, mark, value in reversed(run.marks) if mark is Mark.CONTEXT and start <= at)
    return bool(next(contexts)[1].switches.is_grad_enabled)


def _is_view(run: Run, made: Tensor) -> bool:
    """It asks at the hints, and with each set of the sizes at 1. It guards only if the answers differ."""
    scope, step = run.scope, run.steps[made.step]
    call = map_tree(scope.simplify, (step.args, step.kwargs))
    given = [
        n for x in flat([call[0], [*call[1].values()]]) for n in (x.shape + x.stride if type(x) is TensorSpec else (x,))
    ]
    symbols = sorted({symbol for n in given if isinstance(n, Expr) for symbol in n.symbols}, key=str)
    hints, found = scope.hints(), {}
    for ones in itertools.product((False, True), repeat=len(symbols)):
        sizes = {
            dim: 1 if is_one else max(hints.get(dim, _SMALL), 2) for dim, is_one in zip(symbols, ones, strict=True)
        }
        found[ones] = _views_at(step, call, sizes)
    place = list(step.results).index(made)
    answers = {each[place] for each in found.values() if each}
    if len(answers) == 1:
        return answers.pop()
    if answers and (taken := found[tuple([bool(eq(dim, 1)) for dim in symbols])]):
        return taken[place]
    raise UnsupportedOp(f"{step.op} may have returned a view, which autograd would not let this op change")


def _views_at(step: Step, call: Any, sizes: Mapping[Dim, int]) -> list[bool]:
    """Which results are views. Nothing if the definition cannot be run at these sizes."""
    assert step.operator is not None
    if step.operator.op.name() in compat.READS_MEMORY:
        return []
    try:
        with Scope() as scope, torch.no_grad(), compat.below_autograd(), _Watcher(scope) as watcher:
            args, kwargs = map_tree(from_specs, map_tree(partial(result_at, values=sizes), call))
            results = tensors_in(run_composite(step.operator.op, args, kwargs))
    except (RuntimeError, IndexError, ValueError, Undecided):
        return []
    return [any(x is view for view in watcher.views) for x in results] if len(results) == len(step.results) else []


class _Watcher(SpecMode):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope, opens_composites=True)
        self.views: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if op.is_view and op is not _DETACH and not is_composite(op):
            self.views += tensors_in(result)
        return result
