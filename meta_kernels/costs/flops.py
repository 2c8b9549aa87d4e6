"""Floating-point operations, as `torch.utils.flop_counter` counts them: two for each term of a product's sums."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from meta_kernels.compat.costs import registered_flop_formula
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.kernel_calls import arguments
from meta_kernels.core.operators import Operator
from meta_kernels.core.target import Target
from meta_kernels.costs.definitions import definition_of
from meta_kernels.costs.opening import Openings, call_key
from meta_kernels.costs.phases import BACKWARD, positions
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step
from meta_kernels.tensors.mode import from_specs
from meta_kernels.tensors.trees import flat
from symbolic import Size, from_symint

CONTROL_FLOW = frozenset({"cond", "while_loop", "scan", "map"})


class Flops(NamedTuple):
    """What a checkpoint computes again is in `backward`."""

    forward: Size
    backward: Size

    @property
    def total(self) -> Size:
        return self.forward + self.backward


def count_flops(run: Run, openings: Openings, module_of: Callable[[int], str]) -> dict[str, Flops]:
    """By module, in the order in which they first compute. Each includes its submodules, and "" is the whole run."""
    counter = _Counter(openings)
    tallies: dict[str, tuple[Counter[Size], Counter[Size]]] = {"": (Counter(), Counter())}
    whole: dict[Any, list[Size]] = {}  # by place: the forward ops that were answered whole, and await a backward
    shares: list[Size] = []
    for at, (step, (context, node, start)) in enumerate(zip(run.steps, positions(run), strict=False)):
        if node and node.is_shape_only:  # each of up to two factors' gradients costs a product
            if at == start:
                shares = whole[step.place][-1:] * 2 if whole.get(step.place) else []
                del whole.get(step.place, [])[-1:]
            flops = shares.pop() if shares and step.op.startswith("aten.new_") else 0
        elif (flops := counter.of(step, context.target)) != 0 and step.operator and step.operator.is_composite:
            whole.setdefault(step.place, []).append(flops)
        if flops != 0:
            parts = module_of(at).split(".")
            for path in dict.fromkeys(".".join(parts[:depth]) for depth in range(len(parts) + 1)):
                tallies.setdefault(path, (Counter(), Counter()))[context.phase == BACKWARD][flops] += 1
    simplify = run.scope.facts.simplify
    return {
        path: Flops(*[simplify(sum(size * count for size, count in tally.items())) for tally in both])
        for path, both in tallies.items()
    }


class _Counter:
    def __init__(self, openings: Openings) -> None:
        self._openings = openings
        self._found: dict[Hashable, Size] = {}

    def of(self, step: Step, target: Target) -> Size:
        if step.operator is None:
            if step.op in CONTROL_FLOW:
                raise UnsupportedOp(f"FLOPs are not counted through {step.op}, whose bodies are traced once each")
            return 0
        if not (formula := _formula_for(step.operator)) and not (step.results and definition_of(step.operator)):
            return 0
        key = call_key(step, target)
        if key not in self._found:
            self._found[key] = 0
            self._found[key] = formula(step) if formula else self._of_definition(step, target)
        return self._found[key]

    def _of_definition(self, step: Step, target: Target) -> Size:
        if opened := self._openings.of(step, target):
            return sum(self.of(inner, target) for inner in opened.run.steps)
        example = self._openings.at_known_sizes(step, target)
        if example is None or any(self.of(inner, target) != 0 for inner in example.run.steps):
            raise UnsupportedOp(
                f"the FLOPs of {step.op} have no formula, as torch's definition of it cannot be followed"
            )
        return 0


@lru_cache(1 << 12)
def _formula_for(operator: Operator) -> Callable[[Step], Size] | None:
    if formula := operator.info.flops:
        return lambda step: formula(arguments(operator, step.args, step.kwargs), flat(step.result)[0])
    return None if operator.op.namespace == "aten" else partial(_as_registered, operator)


def _as_registered(operator: Operator, step: Step) -> Size:
    """By what a custom op's author gave `register_flop_formula`."""
    if not (formula := registered_flop_formula(operator.op)):
        return 0
    kwargs = {name: from_specs(value) for name, value in step.kwargs.items()}
    flops: Size = from_symint(formula(*from_specs(step.args), **kwargs, out_val=from_specs(step.result)))
    return flops
