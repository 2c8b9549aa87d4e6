"""Finds the storages of a run that eager does not make: it writes in place there, or spares a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import eq
from typing import Any

from meta_kernels.core.cases import ALWAYS, Cases
from meta_kernels.core.checks import known
from meta_kernels.core.layout import is_contiguous, is_plainly_dense
from meta_kernels.core.reshaping import reshape_strides
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.phases import Phases
from meta_kernels.program.marks import Mark
from meta_kernels.program.steps import Step, Storage, Tensor

_ZEROS = ("aten.zeros", "aten.new_zeros")
_CHAINS = ("MaximumBackward", "MinimumBackward", "BinaryCrossEntropyWithLogitsBackward")
_LONGEST_LINEAR = 12  # in steps
_ALIGNMENT = 8  # of the rows of an attention mask


class Finder:
    """Each test gives the cases in which a step's result is its first operand's storage."""

    def __init__(self, steps: Sequence[Step], phases: Phases, cases: Cases) -> None:
        self.steps, self.cases, self.where = steps, cases, lru_cache(1 << 12)(cases.where)
        self._phases = phases
        self._bias: tuple[int, Storage] | None = None  # of the last `linear`, and where that began
        self._broadcast_sum = -1
        self._padded: dict[Any, int] = {}  # by the shape of a padded mask: where eager would not have padded it
        self._unpadded: tuple[int, int] = -1, 0  # a step, and where eager would not have made it

    def take(self, at: int, mark: Mark, value: Any) -> None:
        if mark is Mark.BIAS:
            self._bias = at, value
        elif mark is Mark.BROADCAST_SUM:
            self._broadcast_sum = at

    def shared_cases(self, step: Step, at: int) -> int:
        """For an op in `TESTS`."""
        if not (step.operands and step.results):
            return 0
        return TESTS[step.op](self, step, at) or (self._unpadded[1] if self._unpadded[0] == at else 0)

    def reader(self, at: int, op: str) -> Step | None:
        """The next step, if it is that op and reads the result of this one."""
        following = self.steps[at + 1] if at + 1 < len(self.steps) else None
        return (
            following if following and following.op == op and self.steps[at].results[0] in following.operands else None
        )

    def clone(self, step: Step, at: int) -> int:
        """The `reshape` or `contiguous` that made it may need no copy."""
        x = step.operands[0].spec
        if view := self.reader(at, "aten._unsafe_view"):
            return self.where(_has_view, x, view.result.shape)
        layout = step.kwargs.get("memory_format")
        return self.where(_has_layout, x, layout) if layout and step.results[0].storage.may_be else 0

    def leaf_layout(self, step: Step, at: int) -> int:
        """Autograd copies a leaf's gradient that is not laid out as the leaf is."""
        node, x = self._phases.node, step.operands[0].spec
        if not (node and node.accumulates) or _are_laid_alike(x, step.result):  # it is copied as something holds it
            return 0
        return self.where(_are_laid_alike, x, step.result)

    def broadcast_sum(self, step: Step, at: int) -> int:
        """With nothing to sum, autograd hands the gradient on, and a view keeps all of its storage alive."""
        return self.where(eq, step.operands[0].spec.shape, step.result.shape) if at == self._broadcast_sum else 0

    def padding(self, step: Step, at: int) -> int:
        """The efficient attention kernel takes a mask with aligned rows as it is."""
        x = step.operands[0].spec
        if (
            x.ndim < 2
            or x.stride[-1] != 1
            or step.result.shape[-1] != x.shape[-1] + _ALIGNMENT - x.shape[-1] % _ALIGNMENT
        ):
            return 0
        if not self.reader(at, "aten.slice.Tensor"):
            return 0
        self._padded[step.result.shape] = cases = self.cases.where_zero(x.stride[-2] % _ALIGNMENT)
        return cases

    def unpadding(self, step: Step, at: int) -> int:
        """The gradient of a mask that was not padded needs neither step."""
        cases = self._padded.get(step.result.shape, 0)
        if cases and self.reader(at, "aten.constant_pad_nd"):
            self._unpadded = at + 1, cases
            return cases
        return 0

    def filling(self, step: Step, at: int) -> int:
        """A backward formula writes into its tensor of zeros, unless it sees a subclass or a mode, as in a trace."""
        x = step.operands[0]
        # The formulas of `scatter_reduce` and `index_reduce` fill a `zeros_like` out of place.
        makers = (*_ZEROS, "aten.zeros_like") if step.op in ("aten.masked_scatter", "aten.put") else _ZEROS
        is_own_zeros = x.step >= self._phases.start and self.steps[x.step].op in makers
        return ALWAYS * (
            self._is_plain_backward() and is_own_zeros and x.storage.freed == at + 1 and _could_overwrite(step)
        )

    def chaining(self, step: Step, at: int) -> int:
        """So do some formulas into a temporary of their own."""
        x, node = step.operands[0].storage, self._phases.node
        if not (node and node.name.startswith(_CHAINS) and self._is_plain_backward()):
            return 0
        is_read_again = any(y.storage is x for later in self.steps[at + 1 : x.freed] for y in later.operands)
        is_own = x.made >= self._phases.start and self.steps[x.made].op != "aten.neg"  # `-x * grad` is out of place
        return ALWAYS * (is_own and _could_overwrite(step) and not is_read_again)

    def sum(self, step: Step, at: int) -> int:
        """So do `linear`, the attention that is written out in ops, and autograd with the gradients of one tensor."""
        if len(step.operands) != 2 or not _could_overwrite(step):
            return 0
        if self.reader(at, "aten._safe_softmax") or self._is_bias(at):
            return ALWAYS
        is_candidate = self._is_plain_backward() and step.operands[0].storage.freed == at + 1
        return ALWAYS * (is_candidate and self._owns_memory(step.operands[0]) and self._is_running_sum(at))

    def _is_plain_backward(self) -> bool:
        return self._phases.node is not None and not self._phases.context.makes_activations

    def _is_bias(self, at: int) -> bool:
        """Whether this is the first step to compute with the bias of the last `linear`."""
        if self._bias is None or not 0 < at - self._bias[0] <= _LONGEST_LINEAR:
            return False
        start, bias = self._bias
        readers = (n for n in range(start, at + 1) if any(x.storage is bias for x in self.steps[n].operands))
        return next(readers, None) == at

    def _is_running_sum(self, at: int) -> bool:
        """And not a formula that adds its own terms."""
        node, start, total = self._phases.node, self._phases.start, self.steps[at].operands[0].storage
        assert node is not None
        if total.made >= start:
            return node.has_repeated_input
        return total not in [x.storage for step in self.steps[start:at] for x in step.operands]

    def _owns_memory(self, x: Tensor) -> bool:
        """A view keeps its base, which holds the storage too."""
        maker = self.steps[(x.first or x).step]
        is_view = maker.operator is not None and maker.operator.is_view and maker.op != "aten._unsafe_view"
        return not is_view and is_plainly_dense(x.spec)


_FILLS = "scatter.src scatter_add index_add index_put masked_scatter put index_copy"
TESTS: dict[str, Callable[[Finder, Step, int], int]] = {
    "aten.clone": Finder.clone,
    "aten.new_empty_strided": Finder.leaf_layout,
    "aten.sum.dim_IntList": Finder.broadcast_sum,
    "aten.pad": Finder.padding,
    "aten.constant_pad_nd": Finder.padding,
    "aten.slice_backward": Finder.unpadding,
    "aten.add.Tensor": Finder.sum,
    **{f"aten.{name}": Finder.filling for name in _FILLS.split()},
    **{f"aten.{name}": Finder.chaining for name in ("masked_fill.Scalar", "mul.Tensor", "sigmoid", "sub.Tensor")},
}


def _has_view(x: TensorSpec, shape: Any) -> bool:
    return reshape_strides(x, shape) is not None


def _has_layout(x: TensorSpec, memory_format: Any) -> bool:
    return known(is_contiguous(x, memory_format))


def _are_laid_alike(x: TensorSpec, y: TensorSpec) -> bool:
    return x.shape == y.shape and all(
        size == 1 or a == b for size, a, b in zip(x.shape, x.stride, y.stride, strict=True)
    )


def _could_overwrite(step: Step) -> bool:
    x = step.operands[0].spec
    return x.shape == step.result.shape and x.dtype is step.result.dtype
