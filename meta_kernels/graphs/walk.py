"""One pass over an FX graph. This loop is the hot path of `propagate`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_arg

from meta_kernels.compat import graphs as compat
from meta_kernels.compat.collector import pause_collector
from meta_kernels.compat.kernels import KERNEL_CALLS
from meta_kernels.compat.ops import HigherOrderOperator, OpOverload
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.info import Aliasing
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.dispatch import Operator, operator_for
from meta_kernels.graphs import batching, higher_order
from meta_kernels.graphs.feed import Feed
from meta_kernels.graphs.frame import Frame
from meta_kernels.graphs.python_calls import PythonCalls
from meta_kernels.program import checks
from meta_kernels.program.memo import Memo
from meta_kernels.program.run import Run
from meta_kernels.tensors.trees import flat

_LONG = 2048  # nodes
_SEQUENCES: tuple[type, ...] = (list, tuple)


class Walk(Frame):
    """Runs a graph on specs."""

    def __init__(
        self, scope: Scope, graph: Graph, root: Any, autocast: dict[str, Any], outer: Walk | None = None
    ) -> None:
        super().__init__(scope, graph, root, autocast, outer.memo if outer else Memo())
        self._outer = outer
        self._ahead: set[Node] = set()  # those that were answered with an earlier node
        self._inputs: dict[Node, Any] = {}  # of placeholders that come late

    @cached_property
    def feed(self) -> Feed:
        """Into a run that serves only the checks."""
        return self._outer.feed.for_body(self) if self._outer else Feed(self, Run(self.scope))

    def run(self, inputs: Sequence[Any]) -> Any:
        """The graph's output, given one input for each placeholder."""

        def walk(rollback: Rollback) -> Any:
            rollback.add(setattr, self.scope, "locate", self.scope.locate)
            self.scope.locate = self.locate
            self.python = PythonCalls(self, rollback)
            nodes = list(self.graph.nodes)
            if len(nodes) > _LONG:
                pause_collector(rollback)
            return self._run(self._after_inputs(nodes, inputs))

        try:
            self.output = with_rollback(walk)
        except ShapeError as error:
            error.origin = error.origin or self.locate()
            raise
        except UnsupportedOp as error:
            if not getattr(error, "__notes__", None):
                error.add_note(f"  at {self.locate()}")
            raise
        return self.output

    def subgraph(self, module: Any, own: Sequence[Any], passed: Sequence[Any]) -> Any:
        body = Walk(self.scope, module.graph, module, self.autocast, self)
        assert self.node is not None
        sources = [x for x in flat(self.node.args) if not isinstance(x, dict)]
        placeholders = module.graph.find_nodes(op="placeholder")[len(own) :]
        if not any(isinstance(x, (list, tuple)) for x in passed):
            body.passed = dict(zip(placeholders[::-1], sources[::-1], strict=False))
        self.bodies.setdefault(self.node, []).append(body)
        return body.run([*own, *passed])

    def _after_inputs(self, nodes: list[Node], inputs: Sequence[Any]) -> list[Node]:
        """Takes the inputs, all at once where they come first, and returns the nodes that are left."""
        placeholders = self.graph.find_nodes(op="placeholder", sort=False)
        if nodes[: len(placeholders)] != placeholders:
            self._inputs = dict(zip(sorted(placeholders), inputs, strict=False))
            return nodes
        self.values.update(zip(placeholders, inputs, strict=False))
        return nodes[len(placeholders) :]

    def _run(self, nodes: list[Any]) -> Any:
        values, views = self.values, self.scope.views
        memo, overload = self._memo_table(), None if self.autocast or self._ahead else OpOverload
        parts: list[Any]
        for node, target, given, kwargs in compat.calls_of(nodes):
            if type(target) is overload:
                parts = [id(target)]
                for arg in (*given, *kwargs, *kwargs.values()) if kwargs else given:
                    if type(arg) is Node:
                        arg = values[arg]
                        if type(arg) is TensorSpec:
                            parts.append(arg._token)
                            continue
                    elif type(arg) is immutable_list or type(arg) is tuple:
                        parts.append(list)
                        for item in arg:
                            item = values[item] if type(item) is Node else item
                            parts.append(item._token if type(item) is TensorSpec else item)
                        parts.append(list)
                        continue
                    if type(arg) is not int:  # 1, 1.0 and True are equal keys
                        parts.append(type(arg))
                    parts.append(arg)
                key: Any = tuple(parts)
                try:
                    found = memo.get(key, memo)
                except TypeError:  # an argument with no hash
                    key, found = None, memo
                if found is memo:
                    found = self._call(node, given, kwargs, key, memo)
                    if views:
                        memo = self._memo_table()
                values[node] = found
            elif target is getitem and type(given[1]) is int and type(whole := values.get(given[0])) in _SEQUENCES:
                values[node] = whole[given[1]]  # type: ignore[index]
                if self._ahead:
                    self._ahead.discard(node)
            elif node.op == "output":
                return map_arg(given[0], values.__getitem__)
            else:
                self.node = node
                values[node] = self.memo.unified(self._other(node))
                memo, overload = self._memo_table(), None if self.autocast or self._ahead else OpOverload
        return None

    def _arguments(self, given: Iterable[Any]) -> list[Any]:
        values, args = self.values, []
        for arg in given:
            if type(arg) is Node:
                arg = values[arg]
            elif type(arg) is not int and isinstance(arg, _SEQUENCES):
                arg = tuple(self._arguments(arg))  # type: ignore[arg-type]
            args.append(arg)
        return args

    def _memo_table(self) -> dict[Any, Any]:
        return self.memo.table(self.scope.target, len(self.scope.views))

    def _call(self, node: Node, given: Any, named: Any, key: Any, table: dict[Any, Any]) -> Any:
        """The node's result. It goes into the table unless the key is None."""
        scope, self.node = self.scope, node
        op, args = operator_for(node.target), self._arguments(given)
        kwargs = dict(zip(named, self._arguments(named.values()), strict=True)) if named else named
        is_checked = checks.is_checked(op) and (not op.writes or op.is_writing(args, kwargs))
        if is_checked:  # the loop must not find it, since the same specs may hold other values or share memory
            key = key and (key,)
        if not is_checked or (result := table.get(key)) is None:
            reads = scope.value_reads
            result = self.memo.unified(op(scope, args, kwargs))
            if key is not None and op.is_memoisable and scope.value_reads == reads:
                (self._memo_table() if scope.views else table)[key] = result
        if is_checked:
            self._check(node, op, result, op.writes and bool(op.written_arguments(args, kwargs)))
        return result

    def _check(self, node: Node, op: Operator, result: Any, writes: bool) -> None:
        reads_indices = checks.reads_indices(op)
        if checks.reads_storage(op):  # its check needs every step before it, as after a write
            writes = reads_indices = True
        if writes:
            self.feed.note_write()
        is_shared = writes and checks.may_overlap(op) and _may_share_memory(node.all_input_nodes)
        if reads_indices or is_shared or checks.has_domain(op):
            self.feed.check(node, result)
        for written, spec in op.written_tensors(node.args, node.kwargs, result) if writes else ():
            if isinstance(written, Node) and self.values[written] != spec:
                self.change(written, spec)

    def _other(self, node: Node) -> Any:
        if node.op == "placeholder":
            return self._inputs[node]
        if node in self._ahead:
            self._ahead.remove(node)
            return self.values[node]
        if node.target in compat.ENTER_VMAP:
            return self._vmap(node)
        if node.op == "get_attr":
            found = self.target_of(node)
            return TensorSpec.from_tensor(found) if isinstance(found, torch.Tensor) else found
        args, kwargs = map_arg((node.args, node.kwargs), self.values.__getitem__)
        if isinstance(node.target, HigherOrderOperator) and node.target.name() not in KERNEL_CALLS:
            return higher_order.call(self, node.target, args, kwargs)
        if isinstance(node.target, OpOverload) and not self.autocast:  # a subclass
            return self._call(node, node.args, node.kwargs, None, {})
        result = self.python.call(node, self.target_of(node), args, kwargs)
        if traced := self.traced.get(node):
            operators = [step.operator for step in traced.steps if step.operator]
            if any(step.written for step in traced.steps) or any(map(checks.reads_storage, operators)):
                self.feed.note_write()
            if any(checks.needs_more_than_specs(op) or checks.may_overlap(op) for op in operators):
                self.feed.check(node, result)
            for at, spec in traced.reshaped:
                self.change(node.all_input_nodes[at], spec)
        return result

    def _vmap(self, node: Node) -> Any:
        self._ahead = batching.run_vmap(self, self.python, node)
        self.mapped |= {node, *self._ahead}
        self.feed.note_write()
        return self.values[node]


def _may_share_memory(nodes: list[Node]) -> bool:
    """A new tensor that only one node uses shares memory with no other."""

    def is_private(node: Node) -> bool:
        op: Operator | None = operator_for(node.target) if type(node.target) is OpOverload else None
        return bool(
            op and op.rule and op.aliasing is Aliasing.FRESH and not op.signature.written and len(node.users) == 1
        )

    return sum(not is_private(node) for node in nodes) > 1
