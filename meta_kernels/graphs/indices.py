"""Checks a node's indices against their range, by looking back at the nodes that made them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from meta_kernels.core import extents
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.core.spec import TensorSpec
from meta_kernels.report.trees import leaves

if TYPE_CHECKING:
    from meta_kernels.graphs.walk import Walk

_BUDGET = 256  # bounds the nodes that one check looks at, and so its depth: a long graph stays linear


class _LookBack:
    def __init__(self, walk: Walk) -> None:
        self._values, self._budget = walk.values, _BUDGET

    def arguments(self, operator: Operator, node: Node) -> extents.Arguments:
        return extents.by_name(operator, node.args, node.kwargs, self._convert)

    def _convert(self, argument: Any) -> Any:
        value = self._values[argument] if type(argument) is Node else argument
        return extents.Operand(value, partial(self._extent, argument)) if type(value) is TensorSpec else value

    def _extent(self, node: Node) -> extents.Extent | None:
        operator, result = _operator_of(node), self._values[node]
        if operator is None or operator.signature.written or not extents.is_followed(operator, result):
            return None
        if not all(source in self._values for source in node.all_input_nodes) or self._may_be_written(node):
            return None
        return extents.MAKERS[operator.name](self.arguments(operator, node), result)

    def _may_be_written(self, node: Node) -> bool:
        """By any node, directly or through a view."""
        self._budget -= 2 + len(node.users)
        if self._budget < 0:
            return True
        for user in node.users:
            if user.op != "output":
                operator = _operator_of(user)
                if operator is None or (operator.signature.written and _writes(operator, user, node)):
                    return True
                if (operator.may_alias or operator.is_view) and self._may_be_written(user):
                    return True
        return False


def check(walk: Walk, node: Node, operator: Operator, result: TensorSpec) -> None:
    try:
        extents.check_indices(operator, _LookBack(walk).arguments(operator, node), result)
    except ShapeError as error:
        error.op = operator.name
        raise


def _writes(operator: Operator, user: Node, node: Node) -> bool:
    named = extents.by_name(operator, user.args, user.kwargs, lambda argument: argument)
    return node in leaves([named.get(operator.signature.names[at]) for at in operator.signature.written])


def _operator_of(node: Node) -> Operator | None:
    return operator_for(node.target) if isinstance(node.target, torch._ops.OpOverload) else None
