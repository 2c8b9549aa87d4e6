"""Whether an exported program is right where a size is 1.

Export traces as if no size were 1, and then lets 1 in unchecked. Where eager takes the same path at 1, the program is
right there. Where it takes another, as many models do only to skip work, their values are compared.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch

from meta_kernels.compat import pytree
from meta_kernels.core.errors import Origin
from meta_kernels.core.scope import Cause, depends_on_values
from meta_kernels.exporting.examples import Examples
from meta_kernels.exporting.restrictions import Eager, Restriction
from meta_kernels.exporting.solving import Solution
from symbolic import Dim
from symbolic.evaluation import truth_at, value_at

_LARGEST_COPIED = 2**30  # bytes of weights


class SizeOne:
    def __init__(self, examples: Examples, program: Any, eager: Eager) -> None:
        self.examples, self.program, self.eager = examples, program, eager

    def restrictions(self, solution: Solution) -> Iterator[Restriction]:
        """Rules out 1 for each root at which the program is not known to be right, alone or with the others."""
        example = {dim: solution.sizes[dim] for dim in solution.roots}
        least, valid = solution.least(), dict(example)
        for root in solution.roots:
            alone = example | {root: least[root]}
            ones = [a for a in self.examples.axes if value_at(solution.forms[a.dim], alone) == 1 != a.example]
            if not ones:
                continue
            together = valid | {root: least[root]}
            points = [alone] if together == alone else [alone, together]
            if doubt := next(filter(None, (self._doubt(solution, point) for point in points)), None):
                yield Restriction(ones[0].dim >= 2, *doubt)
            else:
                valid = together

    def _doubt(self, solution: Solution, point: dict[Dim, int]) -> tuple[str, Origin | None] | None:
        if not all(truth_at(condition, point) for condition, _ in solution.joint):
            return None  # the program refuses it
        sizes = {dim: value_at(form, point) for dim, form in solution.forms.items()}
        report = self.eager.of_model
        origin = None
        if report is not None and report.error is None:
            guards = [g for g in report.guards if g.cause is not Cause.LAYOUT and not depends_on_values(g.condition)]
            broken = [g for g in guards if not truth_at(g.condition, sizes)]
            if not broken:
                return None
            origin = next((g.origin for g in broken if not g.origin.op), broken[0].origin)
        if self._copies is None:
            return "eager may take another path at 1, and the values could not be compared", origin
        return None if self._agrees(sizes) else ("the program differs from eager at 1", origin)

    @cached_property
    def _copies(self) -> list[Any] | None:
        """Of the model and the program, either of which may write to its weights. None if they cannot run."""
        model, examples = self.examples.model, [axis.tensor for axis in self.examples.axes]
        weights = list(itertools.chain(model.parameters(), model.buffers()))
        if sum(x.nbytes for x in weights) > _LARGEST_COPIED or any(x.is_meta for x in weights + examples):
            return None
        try:
            return [copy.deepcopy(model), copy.deepcopy(self.program.module(check_guards=False))]
        except Exception:
            return None

    def _agrees(self, sizes: dict[Dim, int]) -> bool:
        assert self._copies is not None
        devices = {axis.tensor.device.index for axis in self.examples.axes if axis.tensor.is_cuda}
        results = []
        try:
            for module in self._copies:
                with torch.random.fork_rng(devices=devices), torch.no_grad():
                    inputs = self.examples.resized(_varied, lambda axis: sizes[axis.dim])
                    results.append(pytree.tree_leaves((self.examples.caller(module)(inputs), inputs)))
            numbers = [[x for x in leaves if isinstance(x, (torch.Tensor, int, float))] for leaves in results]
            for ours, theirs in zip(*numbers, strict=True):
                tolerance = 1e-4 if getattr(ours, "itemsize", 4) > 2 else 2e-2
                is_exact = isinstance(ours, int) or (torch.is_tensor(ours) and not _is_inexact(ours))
                tolerance *= not is_exact
                torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
        except Exception:
            return False
        return True


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _varied(example: torch.Tensor, sizes: dict[int, int]) -> torch.Tensor:
    """The example's own values, so that indices stay valid. Floats get noise, as zeros and ones hide a difference."""
    tensor = example.detach().clone()
    for axis, size in sizes.items():
        tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % max(tensor.shape[axis], 1))
    return tensor + torch.rand_like(tensor) / 4 if _is_inexact(tensor) else tensor
