"""A graph as far as it has been run: its nodes' results, and what else each node did."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from meta_kernels.compat.ops import OpOverload
from meta_kernels.core.errors import Origin
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.graphs.origins import origin_of
from meta_kernels.program.memo import Memo
from meta_kernels.program.steps import Step


class Traced(NamedTuple):
    """What a call of Python did. A node's inputs are given by their place in `all_input_nodes`."""

    result: Any
    returned: int | None  # the input that the result is
    reshaped: list[tuple[int, TensorSpec]]
    # The trace's own records: of each input, of the ops, and of the result.
    inputs: list[Any]
    steps: list[Step]
    outputs: Any
    is_rewritten: bool


class Frame(ABC):
    """`root` holds what the graph's get_attr and call_module nodes name."""

    def __init__(self, scope: Scope, graph: Graph, root: Any, autocast: dict[str, Any], memo: Memo) -> None:
        self.scope, self.graph, self.root, self.memo = scope, graph, root, memo
        self.autocast = autocast  # the dtype for each device type that casts
        self.node: Node | None = None  # the one being answered
        self.values: dict[Node, Any] = {}  # as later nodes see them
        self.first_values: dict[Node, Any] = {}  # as they were made, for tensors that were reshaped in place since
        self.traced: dict[Node, Traced] = {}
        self.mapped: set[Node] = set()  # the nodes of a vmap, which are answered together
        self.bodies: dict[Node, list[Frame]] = {}  # of each higher-order op
        self.passed: dict[Node, Any] = {}  # in a body, the outer graph's argument behind a placeholder
        self.output: Any = None
        self._kept: dict[Node, bool] = {}

    @abstractmethod
    def subgraph(self, module: Any, own: Sequence[Any], passed: Sequence[Any]) -> Any:
        """Runs a body of the current node. `passed` are the node's last arguments, which the body gets as they are."""

    def locate(self) -> Origin:
        return origin_of(self.node) if self.node else Origin()

    def results(self) -> dict[Node, Any]:
        """What each node so far returned, in order."""
        return self.values | self.first_values

    def change(self, node: Node, spec: TensorSpec | Exception) -> None:
        """After `t_` or a resized `out`, every node for that tensor has the new spec."""
        for same in self._same_tensor(node) & self.values.keys():
            self.first_values.setdefault(same, self.values[same])
            self.values[same] = spec

    def switch_autocast(self, device_type: str, dtype: torch.dtype | None, enabled: bool) -> dict[str, Any]:
        """Returns the setting to put back."""
        outer = self.autocast
        self.autocast = {device: cast for device, cast in outer.items() if device != device_type}
        if enabled:
            self.autocast[device_type] = dtype or torch.get_autocast_dtype(device_type)
        return outer

    def target_of(self, node: Node) -> Any:
        if node.op not in ("get_attr", "call_module"):
            return node.target
        if self.root is None:
            raise ValueError(
                f"node {node.name} reads `{node.target}`, but the graph has no module; pass its GraphModule"
            )
        found = self.root
        for name in str(node.target).split("."):
            found = getattr(found, name)
        return found

    def _same_tensor(self, start: Node) -> set[Node]:
        """The nodes that are one tensor object with `start`, since an in-place op returns its argument."""
        found, pending = set(), [start]
        while pending:
            node = pending.pop()
            if isinstance(node, Node) and node not in found:
                found.add(node)
                pending += [self._returned(node), *[user for user in node.users if self._returned(user) is node]]
        return found

    def _returned(self, node: Node) -> Any:
        if isinstance(node.target, OpOverload) and (op := operator_for(node.target)).signature.returns == 1:
            if op.is_composite and op.aliasing is not Aliasing.FRESH and not op.writes:
                return node.args[0] if self._is_kept(op, node) else None
            return next((written for written, _ in op.written_tensors(node.args, node.kwargs, None)), None)
        place = self.traced[node].returned if node in self.traced else None
        return None if place is None else node.all_input_nodes[place]

    def _is_kept(self, op: Operator, node: Node) -> bool:
        """Whether a composite such as `contiguous` returned its first argument itself."""
        if node not in self._kept and node in self.values:  # it is first asked before either has changed
            args: Any
            args, kwargs = map_arg((node.args, node.kwargs), self.values.__getitem__)
            is_alike = op.rule and type(args[0]) is TensorSpec and self.values[node] == args[0]
            self._kept[node] = bool(is_alike) and op(self.scope, args, kwargs) is args[0]
        return self._kept.get(node, False)
