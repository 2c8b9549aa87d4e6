"""Puts numbers in place of the symbols that a rule made for values, where the values are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core.checks import numel, require_equal
from meta_kernels.core.iterator import broadcast_shapes
from meta_kernels.core.spec import result_at
from meta_kernels.device.estimates import Estimates
from meta_kernels.program import contents
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values import bounded_item
from meta_kernels.tensors.trees import map_tree
from symbolic import Cond, Expr, Size, eq
from symbolic.expr import Unknown
from symbolic.floats import OpaqueFloat

_PACKING = "aten._pack_padded_sequence", "aten._pad_packed_sequence"
_MASKS = (torch.bool, torch.uint8)


def known_result(run: Run, step: Step, made: Sequence[Unknown]) -> Any:
    """`made` are the symbols that the step's rule has just made."""
    if counts := _mask_counts(step, made):
        for symbol, (mask, copies) in counts.items():
            if (values := contents.values_of(mask)) is not None:
                require_equal(symbol, _count(values) * copies, "the elements picked and the mask's count")
        return run.scope.simplify(step.result)
    assert step.operator is not None
    if step.operator.asks_library:
        return step.result
    if (found := run.flow.result(step)) and not found[1]:
        return contents.with_known_sizes(step.result, found[0])
    return bounded_item(run, step)


def concrete_result(run: Run, step: Step, made: Sequence[Unknown], estimates: Estimates) -> Any:
    """The same where no symbol may be left: typical values stand in for those that are not known."""
    scope, is_typical = run.scope, False
    assert step.operator is not None
    try:
        if counts := _mask_counts(step, made):
            for symbol, (mask, copies) in counts.items():
                values, is_guess = estimates.values(mask)
                count, is_typical = _count(values) * copies, is_typical or is_guess
                if not is_guess or scope.is_possible(eq(symbol, count)):
                    require_equal(symbol, count, "the elements picked and the mask's count")
        elif packed := _packed_sizes(step):
            for size, value in packed:
                require_equal(size, value, "a packed sequence's size and its lengths")
        elif not step.operator.asks_library:
            found = run.flow.result(step)
            is_typical = not found or found[1]
            if found:
                return contents.with_known_sizes(step.result, found[0])
            if isinstance(step.result, (Cond, Expr, OpaqueFloat)):
                number = estimates.scalar(step)
                if isinstance(step.result, Cond):
                    return bool(number)
                return round(number) if isinstance(step.result, Expr) else float(number)
        sizes: dict[Any, Size] = {}
        for symbol in made:  # at its largest, so that memory errs on the safe side
            sizes[symbol] = max(symbol.min, 1) if symbol.limit is None else result_at(symbol.limit, sizes)
        return map_tree(lambda x: result_at(x, sizes), scope.simplify(step.result))
    finally:
        scope.forget_values()
        if is_typical:
            estimates.note_read(is_size=not isinstance(step.result, (Cond, Expr, OpaqueFloat)))


def _packed_sizes(step: Step) -> list[tuple[Size, int]]:
    """The sizes of a packed sequence follow from its lengths alone, whatever its data."""
    if step.op not in _PACKING or (counts := contents.values_of(step.operands[1])) is None:
        return []
    with for_real():
        total, most = int(counts.sum()), int(counts.max())
    data, other = step.result
    return [(other.shape[0], most), *[(data.shape[0], total)] * (step.op == _PACKING[0])]


def _mask_counts(step: Step, made: Sequence[Unknown]) -> dict[Unknown, tuple[Tensor, Size]]:
    """For an op that picks by masks: each one's symbol, and how many times over the mask is broadcast."""
    named = step.named()
    if step.op == "aten.masked_select":
        mask = named["mask"]
        shape = broadcast_shapes(named["self"].spec.shape, mask.spec.shape)
        masks = [(mask, numel(mask.spec.replace(shape=shape)) // numel(mask.spec))] if numel(mask.spec) != 0 else []
    else:
        indices = named.get("indices")
        masks = [(x, 1) for x in indices if x and x.spec.dtype in _MASKS] if type(indices) is tuple else []
    return dict(zip(made, masks, strict=True)) if len(made) == len(masks) else {}


def _count(mask: torch.Tensor) -> int:
    with for_real():
        if mask.numel() and not any(mask.stride()):  # one value, expanded
            return mask.numel() * bool(mask[(0,) * mask.dim()])
        return int(mask.count_nonzero())
