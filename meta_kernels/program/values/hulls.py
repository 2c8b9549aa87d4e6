"""Quick bounds of the commonest indices, which spare most checks their formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from meta_kernels.core.checks import known
from meta_kernels.core.spec import TensorSpec
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values.reader import MOVES
from meta_kernels.program.values.recipes import family
from symbolic import Expr, Size

_WIDE = (torch.int64, torch.int32)
_SAME_PLACE = frozenset({"alias", "clone", "contiguous", "detach", "reshape", "slice", "view"})  # if the shape is kept
_PICKS = frozenset({"gather", "index", "index_select"})


def source_of(steps: Sequence[Step], x: Tensor) -> tuple[Tensor, Size]:
    """The tensor whose elements were only moved about to make it, and the number that was added to them."""
    shift: Size = 0
    while x.stated is None and not x.version and (step := steps[x.step]).operator and step.operands:
        first = step.operands[0]
        if (added := shift_by(step.op, first.spec, step.args[1:], step.kwargs)) is None:
            break
        x, shift = first, shift + added
    return x, shift


def shift_by(op: str, first: TensorSpec, others: Sequence[Any], kwargs: Mapping[str, Any]) -> Size | None:
    """The number that a call adds to the integers of its first operand, if it otherwise only moves them about."""
    if first.dtype not in _WIDE:
        return None
    if (name := family(op)) == "add":
        return others[0] if len(others) == 1 and not kwargs and isinstance(others[0], (int, Expr)) else None
    return 0 if (name in MOVES or name in _PICKS) and op != "aten.view.dtype" else None


def mapped_from(steps: Sequence[Step], x: Tensor) -> tuple[Tensor, str]:
    """The earliest tensor whose elements each give the one at the same place, and a text that says by which calls."""
    calls = ""
    while x.stated is None and not x.version and (step := steps[x.step]).operator and len(step.operands) == 1:
        first, name = step.operands[0], family(step.op)
        if type(step.args[0]) is not TensorSpec or first.spec.shape != x.spec.shape or len(step.results) > 1:
            break
        if (step.operator.is_pointwise and step.operator.is_deterministic) or name in ("to", "_to_copy"):
            calls += f"{step.op}{step.args[1:]}{step.kwargs}{x.spec.dtype}"
        elif name not in _SAME_PLACE or first.spec.dtype is not x.spec.dtype:
            break
        x = first
    return x, calls


def is_callers(steps: Sequence[Step], x: Tensor) -> bool:
    """Whether it is an input with unknown values, as it was given."""
    return x.stated is None and not x.version and steps[x.step].operator is None and not steps[x.step].operands


def hull(steps: Sequence[Step], x: Tensor) -> tuple[Size, Size] | None:
    """The least and greatest values of a real tensor or an `arange`."""
    if x.version:
        return None
    if type(x.stated) is torch.Tensor and x.spec.dtype in _WIDE and 0 not in x.spec.shape:
        with for_real():
            low, high = x.stated.aminmax()
            return int(low), int(high)
    step = steps[x.step]
    if x.stated is not None or family(step.op) != "arange" or x.spec.dtype not in _WIDE:
        return None
    named = step.named()
    start, stride = named.get("start", 0), named.get("step", 1)
    if isinstance(start, (int, Expr)) and isinstance(stride, (int, Expr)) and known(stride > 0):
        return start, start + (x.spec.shape[0] - 1) * stride
    return None
