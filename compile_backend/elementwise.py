"""Reads a node as one member of a foreach call."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from compile_backend.effects import IN_PLACE_OPERATORS
from meta_kernels import Report, TensorSpec
from meta_kernels.compat.dynamo import name_of

_UNARY = """
    abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac log log10 log1p log2 neg reciprocal round rsqrt
    sigmoid sign sin sinh sqrt tan tanh trunc zero
"""
ARITY = {
    **dict.fromkeys(_UNARY.split(), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "maximum", "minimum", "clamp_min", "clamp_max", "copy"), 2),
    **dict.fromkeys(("lerp", "addcmul", "addcdiv"), 3),
}
_SYNONYMS = {"truediv": "div", "true_divide": "div", "divide": "div", "multiply": "mul", "subtract": "sub"}
SCALES = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
_READS_CPU_SCALARS = ("add", "sub", "mul", "div", "lerp")

# How the members' operands at one position reach the foreach call.
LIST = "list"  # as a list of tensors
NUMBERS = "numbers"  # as one number or a list of them; a CPU tensor is read
SHARED = "shared"  # as one argument, so they must all be the same


@dataclass(frozen=True)
class Member:
    node: Node
    name: str  # of the foreach function
    operands: tuple[Any, ...]
    roles: tuple[str, ...]
    alpha: Any
    lead: TensorSpec  # its first tensor
    first_step: str | None  # a foreach function for the first list, as `1 - x` is `-x + 1`

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_")


def as_member(node: Node, report: Report) -> Member | None:
    if (call := _parsed(node)) is None or not isinstance(report[node], TensorSpec):
        return None
    name, is_in_place, operands, scale = call

    def spec(operand: Any) -> Any:
        return report[operand] if isinstance(operand, Node) else operand

    first_step = None
    if len(operands) == 2 and not is_in_place and scale is None and _is_beside(spec(operands[0]), spec(operands[1])):
        is_number = not isinstance(spec(operands[0]), TensorSpec)
        if name in ("add", "mul"):
            operands.reverse()
        elif is_number and (name == "sub" or node.target is operator.truediv):  # eager's `c / x` is these two steps
            first_step, name = ("_foreach_neg", "add") if name == "sub" else ("_foreach_reciprocal", "mul")
            operands.reverse()
    values = list(map(spec, operands))
    lead = next((value for value in values if isinstance(value, TensorSpec)), None)
    if lead is None or (values[0] is not lead and name != "pow"):
        return None
    roles = [_role(name, value, lead) for value in values]
    if values[0] is not lead:
        roles[0] = SHARED
    elif name == "add" and roles[1] == SHARED and scale is None:
        scale = 1  # without `alpha`, torch's binding would read the tensor
    if name in ("addcmul", "addcdiv") and scale is not None:
        operands, roles, scale = [*operands, scale], [*roles, NUMBERS], None
        if isinstance(spec(operands[-1]), TensorSpec):
            return None
    if isinstance(spec(scale), TensorSpec) or (scale is not None and roles[1] == NUMBERS):
        return None
    function = f"_foreach_{name}{'_' * is_in_place}"
    return Member(node, function, tuple(operands), tuple(roles), scale, lead, first_step)


def op_of(node: Node) -> tuple[str, bool]:
    """One name for all the ways to spell an op, and whether the call is in place."""
    name = name_of(node)
    is_in_place = node.target in IN_PLACE_OPERATORS or name.endswith("_")
    name = name[1:] if node.target in IN_PLACE_OPERATORS else name.removesuffix("_")
    return _SYNONYMS.get(name, name), is_in_place


def _parsed(node: Node) -> tuple[str, bool, list[Any], Any] | None:
    """The op, whether it is in place, its operands, and its `alpha` or `value`."""
    (name, is_in_place), operands, options = op_of(node), list(node.args), dict(node.kwargs)
    if name == "square":
        name, operands = "pow", [*operands, 2]
    elif name == "clamp" and len(operands) == len(options) == 1:
        side, bound = options.popitem()
        name, operands = f"clamp_{side}", [*operands, bound]
    scale = options.pop(SCALES.get(name, ""), None)
    if options or len(operands) != ARITY.get(name) or (name in ("zero", "copy") and not is_in_place):
        return None
    if not all(type(operand) in (Node, int, float) for operand in operands):
        return None
    return name, is_in_place, operands, None if type(scale) is int and scale == 1 else scale


def _is_beside(scalar: Any, x: Any) -> bool:
    """Whether the first acts as a scalar on the tensor `x`."""
    if not isinstance(x, TensorSpec) or not isinstance(scalar, TensorSpec):
        return isinstance(x, TensorSpec)
    return not scalar.shape and (bool(x.shape) or (x.is_cuda and not scalar.is_cuda))


def _role(name: str, value: Any, lead: TensorSpec) -> str:
    if not isinstance(value, TensorSpec):
        return NUMBERS
    if not _is_beside(value, lead):
        return LIST
    if not value.is_cuda:
        return NUMBERS if name in _READS_CPU_SCALARS else LIST
    return SHARED if name in ("add", "mul", "div") else LIST
