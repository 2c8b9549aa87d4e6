"""The check of a node's indices before any write, which feeds the run only with what it looks into."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from meta_kernels.compat.graphs import arguments_of
from meta_kernels.compat.ops import OpOverload
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.operators import operator_for
from meta_kernels.core.spec import TensorSpec
from meta_kernels.graphs.frame import Frame
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Storage, Tensor
from meta_kernels.program.values import hulls
from meta_kernels.program.values.indices import Operands, check_indices
from symbolic import Size


def check_unfed(frame: Frame, node: Node, run: Run, feed: Callable[[Node], Any]) -> None:
    op, operands = operator_for(node.target), _Unfed(frame, run, feed)
    args, kwargs = arguments_of(node)
    named = op.named(operands.blank(args), {name: operands.blank(arg) for name, arg in kwargs.items()})
    try:
        check_indices(op, named, operands)
    except ShapeError as error:
        error.op, error.origin = op.name, frame.locate()
        raise


class _Unfed(Operands):
    def __init__(self, frame: Frame, run: Run, feed: Callable[[Node], Any]) -> None:
        super().__init__(run)
        self._frame, self._feed = frame, feed
        self._nodes: dict[Tensor, Node] = {}

    def blank(self, arg: Any) -> Any:
        """The argument, with a record that has only a spec for each tensor."""
        if type(arg) is not Node:
            if isinstance(arg, torch.Tensor):
                return self.run.add_leaf("constant", TensorSpec.from_tensor(arg), self._frame.node)
            return tuple(map(self.blank, arg)) if isinstance(arg, (list, tuple)) else arg
        if type(value := self._frame.values[arg]) is not TensorSpec:
            return self.blank(self._feed(arg)) if isinstance(value, (list, tuple)) else value
        self._nodes[x := Tensor(value, Storage(value, -1), -1)] = arg
        return x

    def record_of(self, x: Tensor) -> Tensor:
        return self._feed(self._nodes[x]).now() if x in self._nodes else x

    def source_of(self, x: Tensor) -> tuple[Tensor | None, Size]:
        frame, values = self._frame, self._frame.values
        shift: Size = 0
        if (node := self._nodes.get(x)) is None:
            return super().source_of(x)
        while type(node.target) is OpOverload and node not in frame.traced and node not in frame.mapped:
            args, kwargs = arguments_of(node)
            if not args or type(args[0]) is not Node or type(first := values[args[0]]) is not TensorSpec:
                break
            others = [values[arg] if type(arg) is Node else arg for arg in args[1:]]
            if (added := hulls.shift_by(operator_for(node.target).name, first, others, kwargs)) is None:
                break
            node, shift = args[0], shift + added
        if node.op == "placeholder" and node not in frame.passed:
            return None, shift
        source, more = super().source_of(self._feed(node).now())
        return source, shift + more
