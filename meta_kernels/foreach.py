"""Splits a call on lists of tensors into the groups that one multi-tensor kernel could serve."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from meta_kernels.core.errors import Origin, ShapeError
from meta_kernels.core.registry import as_overload
from meta_kernels.core.scope import Scope
from meta_kernels.core.variants import functional_form
from meta_kernels.dispatch import operator_for
from meta_kernels.rules.foreach.base import LIST_OPS, ListOp
from meta_kernels.rules.foreach.members import Member

__all__ = ["Group", "group"]


@dataclass(frozen=True)
class Group:
    """The indices at which the first list has one device and dtype."""

    device: torch.device
    dtype: torch.dtype
    indices: list[int]
    fast: bool  # whether a call on these indices alone takes the multi-tensor route
    reason: str | None  # why it does not


def group(op: Any, /, *args: Any, **kwargs: Any) -> list[Group]:
    """The groups of a `_foreach_*`, fused optimizer or AMP unscale call, in order of their first index.

    Tensors are specs or real ones. An argument that is not a list, such as a CPU scalar, goes with every group.
    Raises `ShapeError` if eager refuses both a group and the whole call. As with `infer`, the answer for symbolic
    sizes is the one at large, generic sizes that meet the op's requirements.
    """
    op = as_overload(op)
    list_op, operator = _list_op(op), operator_for(op)
    with Scope() as scope:
        scope.locate = lambda: Origin(op=operator.name)
        try:
            given = dict(zip(operator.signature.names, operator.signature.bind(args, kwargs), strict=True))
            members, places = list_op.split({name: given[name] for name in list_op.signature.names})
            for member in members:
                for value in member.arguments.values():
                    scope.declare(value)
            return _groups(list_op, members, places)
        except ShapeError as error:
            error.op, error.operands = operator.name, []
            raise


def _list_op(op: Any) -> ListOp:
    """An `out=` form runs the functional one, and then copies."""
    for form in (op, functional_form(op)):
        if form is not None and form.name() in LIST_OPS:
            return LIST_OPS[form.name()]
    raise TypeError(f"group takes a _foreach_* op, a fused optimizer or the AMP unscale op, but got {op}")


def _groups(op: ListOp, members: list[Member], places: list[int]) -> list[Group]:
    parts: dict[tuple[torch.device, torch.dtype], tuple[list[Member], list[int]]] = {}
    indices_of_member = []
    for member in members:
        part, indices = parts.setdefault((member.first.device, member.first.dtype), ([], []))
        part.append(member)
        indices_of_member.append(indices)
    for index, place in enumerate(places):
        indices_of_member[place].append(index)

    groups = []
    for (device, dtype), (part, indices) in parts.items():
        try:
            reason = _obstacle(op, part)
        except ShapeError as error:
            if len(parts) == 1 or not _is_accepted(op, members):
                raise
            reason = f"eager refuses this group on its own: {error.reason}"
        groups.append(Group(device, dtype, indices, reason is None, reason))
    return groups


def _obstacle(op: ListOp, members: list[Member]) -> str | None:
    members = op.prepare(members)
    op.results(members)
    return next((str(need) for need in op.needs(members) if not need.condition), None)


def _is_accepted(op: ListOp, members: list[Member]) -> bool:
    try:
        op.results(op.prepare(members))
    except ShapeError:
        return False
    return True
