"""One pass over an FX graph. This loop is the hot path of `propagate`."""

from __future__ import annotations

import gc
import operator
from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_arg

from meta_kernels.core.errors import Origin, ShapeError, UnsupportedOp
from meta_kernels.core.extents import USERS
from meta_kernels.core.scope import MEMO_SIZE, Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.dispatch import Operator, operator_for
from meta_kernels.graphs import batching, higher_order, indices, private, python_calls
from meta_kernels.graphs.origins import origin_of

_OpOverload = torch._ops.OpOverload
_BATCH = 2048
_NESTED = frozenset({Node, immutable_list, list, tuple})
_SEQUENCES: tuple[type, ...] = (list, tuple)


class Walk:
    """Runs a graph on specs. `root` holds what its get_attr and call_module nodes name."""

    def __init__(self, scope: Scope, graph: Graph, root: Any, autocast: dict[str, Any] | None = None) -> None:
        self.scope, self.graph, self.root = scope, graph, root
        self.values: dict[Node, Any] = {}  # as later nodes see them
        self._first_values: dict[Node, Any] = {}  # as they were made, for tensors that were reshaped in place since
        self._retired: list[tuple[list[Node], list[Any]]] = []
        self.node: Node | None = None
        self.autocast = autocast or {}  # the dtype for each device type that casts
        self.shared: dict[Node, list[Node]] = {}  # for calls of Python, the inputs that the result is a view of
        self.returned: dict[Node, Node] = {}  # and the input that the result is
        self._ahead: set[Node] = set()  # those that were answered with an earlier node
        self.python = python_calls.PythonCalls(self)

    def locate(self) -> Origin:
        return origin_of(self.node) if self.node else Origin()

    def run(self, inputs: Sequence[Any]) -> Any:
        """The graph's output, given one input for each placeholder."""
        scope, outer = self.scope, self.scope.locate
        scope.locate = self.locate
        has_paused_collector = False
        try:
            nodes, queue = iter(self.graph.nodes), iter(inputs)
            while True:
                batch = list(islice(nodes, _BATCH))
                output = self._run(batch, queue)
                if len(batch) < _BATCH or batch[-1].op == "output":
                    return output
                self._retire(batch)
                if gc.isenabled():  # a long walk would set off full collections, each over the whole of torch's heap
                    has_paused_collector = True
                    gc.disable()
        except ShapeError as error:
            error.origin = error.origin or self.locate()
            raise
        except UnsupportedOp as error:
            if not getattr(error, "__notes__", None):
                error.add_note(f"  at {self.locate()}")
            raise
        finally:
            scope.locate = outer
            self.python.close()
            if has_paused_collector:
                gc.enable()

    def subgraph(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        return Walk(self.scope, module.graph, module, self.autocast).run(inputs)

    def results(self) -> dict[Node, Any]:
        """What each node so far returned, in order."""
        retired = {node: value for nodes, values in self._retired for node, value in zip(nodes, values, strict=True)}
        return retired | self.values | self._first_values

    def _retire(self, batch: list[Node]) -> None:
        """Moves results that no later node reads into lists, which cost a fraction of a large dict."""
        values = self.values
        self._retired.append((batch, [values[node] for node in batch]))
        for node in [node for node in batch if values.keys() >= node.users.keys()]:
            del values[node]

    def _run(self, nodes: list[Any], inputs: Any) -> Any:
        values, scope, getitem = self.values, self.scope, operator.getitem
        memo, overload = scope.memo, None if self.autocast or self._ahead else _OpOverload
        key: Any
        whole: Any
        for node in nodes:
            target = node.target
            if type(target) is overload:
                args = []
                for arg in node._args:
                    if type(arg) is Node:
                        arg = values[arg]
                    elif type(arg) is immutable_list:
                        arg = tuple([values[item] if type(item) is Node else item for item in arg])
                    args.append(arg)
                kwargs = node._kwargs
                if kwargs:
                    if not _NESTED.isdisjoint(map(type, kwargs.values())):
                        kwargs = {name: self._argument(value) for name, value in kwargs.items()}
                    key = (id(target), *args, *map(type, args), *kwargs.items(), *map(type, kwargs.values()))
                else:
                    key = (id(target), *args, *map(type, args))  # 1, 1.0 and True are equal keys
                try:
                    result = memo.get(key, memo)
                except TypeError:  # a list among the arguments
                    key, result = None, memo
                values[node] = self._call(node, args, kwargs, key) if result is memo else result
            elif node.op == "placeholder":
                values[node] = next(inputs)
            elif (
                target is getitem
                and type(whole := values.get(node._args[0])) in _SEQUENCES
                and type(node._args[1]) is int
            ):
                values[node] = whole[node._args[1]]
                self._ahead.discard(node)
            elif node.op == "output":
                return map_arg(node._args[0], values.__getitem__)
            else:
                self.node = node
                values[node] = self._other(node)
                overload = None if self.autocast or self._ahead else _OpOverload
        return None

    def _argument(self, value: Any) -> Any:
        if type(value) is Node:
            return self.values[value]
        return tuple(map(self._argument, value)) if isinstance(value, (list, tuple)) else value

    def _call(self, node: Node, args: list[Any], kwargs: Any, key: Any) -> Any:
        scope, self.node = self.scope, node
        op = operator_for(node.target)
        reads = scope.value_reads
        result = op(scope, args, kwargs)
        if op.name in USERS:  # the same specs may hold other indices, so it is not memoised
            indices.check(self, node, op, result)
            key = None
        is_steady = not op.signature.written or not self._follow_writes(node, op, result)
        if key is not None and is_steady and op.is_memoisable and scope.value_reads == reads:
            if len(scope.memo) >= MEMO_SIZE:
                scope.memo.clear()
            if type(result) is TensorSpec:  # equal specs become one object, so that later keys compare by identity
                result = scope.memo.setdefault(result, result)
            scope.memo[key] = result
        return result

    def _follow_writes(self, node: Node, op: Operator, result: Any) -> bool:
        """After `t_` or a resized `out`, every node for that tensor has the new spec. True if any changed."""
        changed = False
        for written, spec in op.written_tensors(node.args, node.kwargs, result):
            if isinstance(written, Node) and self.values[written] != spec:
                changed = True
                self.change(written, spec)
        return changed

    def change(self, node: Node, spec: TensorSpec | Exception) -> None:
        for twin in same_tensor(node, self.returned) & self.values.keys():
            self._first_values.setdefault(twin, self.values[twin])
            self.values[twin] = spec

    def switch_autocast(self, device_type: str, dtype: torch.dtype | None, enabled: bool) -> dict[str, Any]:
        """Returns the setting to put back."""
        outer = self.autocast
        self.autocast = {device: cast for device, cast in outer.items() if device != device_type}
        if enabled:
            self.autocast[device_type] = dtype or torch.get_autocast_dtype(device_type)
        return outer

    def _other(self, node: Node) -> Any:
        if node in self._ahead:
            self._ahead.remove(node)
            return self.values[node]
        if node.target in private.ENTER_VMAP:
            return self._vmap(node)
        if node.op == "get_attr":
            found = self.target_of(node)
            return TensorSpec.from_tensor(found) if isinstance(found, torch.Tensor) else found
        args, kwargs = map_arg((node.args, node.kwargs), self.values.__getitem__)
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return higher_order.call(self, node.target, args, kwargs)
        if isinstance(node.target, _OpOverload) and not self.autocast:  # a subclass
            return self._call(node, list(args), kwargs, None)
        return self.python.call(node, self.target_of(node), args, kwargs)

    def _vmap(self, node: Node) -> Any:
        self._ahead = batching.run_vmap(self, node)
        return self.values[node]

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


def same_tensor(start: Node, known: dict[Node, Node]) -> set[Node]:
    """The nodes that are one tensor object with `start`, since an in-place op returns its argument."""

    def returned(node: Node) -> Node | None:
        if isinstance(node.target, _OpOverload) and (op := operator_for(node.target)).signature.returns == 1:
            return next((written for written, _ in op.written_tensors(node.args, node.kwargs, None)), None)
        return known.get(node)

    found, pending = set(), [start]
    while pending:
        node = pending.pop()
        if isinstance(node, Node) and node not in found:
            found.add(node)
            pending += [returned(node), *[user for user in node.users if returned(user) is node]]  # type: ignore[list-item]
    return found
