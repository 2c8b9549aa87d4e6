"""One pass over an FX graph. This loop is the hot path of `propagate`."""

from __future__ import annotations

import gc
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_arg

from meta_kernels.compat import graphs as compat
from meta_kernels.compat.kernels import KERNEL_CALLS
from meta_kernels.compat.ops import HigherOrderOperator, OpOverload
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.core.aliasing import Aliasing
from meta_kernels.core.errors import ShapeError, UnsupportedOp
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
_NESTED = frozenset({Node, immutable_list, list, tuple})
_SEQUENCES: tuple[type, ...] = (list, tuple)


class Walk(Frame):
    """Runs a graph on specs."""

    def __init__(
        self, scope: Scope, graph: Graph, root: Any, autocast: dict[str, Any], outer: Walk | None = None
    ) -> None:
        super().__init__(scope, graph, root, autocast, outer.memo if outer else Memo())
        self._outer = outer
        self._ahead: set[Node] = set()  # those that were answered with an earlier node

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
            if len(nodes) > _LONG and gc.isenabled():  # or it would set off collections of the whole of torch's heap
                rollback.add(gc.enable)
                gc.disable()
            return self._run(nodes, iter(inputs))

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

    def _run(self, nodes: list[Any], inputs: Any) -> Any:
        values, getitem, arguments_of = self.values, operator.getitem, compat.arguments_of
        memo, overload = self._memo_table(), None if self.autocast or self._ahead else OpOverload
        key: Any
        whole: Any
        for node in nodes:
            target = node.target
            if type(target) is overload:
                args = []
                given, kwargs = arguments_of(node)
                for arg in given:
                    if type(arg) is Node:
                        arg = values[arg]
                    elif type(arg) is immutable_list:
                        arg = tuple([values[item] if type(item) is Node else item for item in arg])
                    args.append(arg)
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
                if result is memo:
                    result, memo = self._call(node, args, kwargs, key), self._memo_table()
                values[node] = result
            elif node.op == "placeholder":
                values[node] = next(inputs)
            elif (
                target is getitem
                and type(whole := values.get(node.args[0])) in _SEQUENCES
                and type(node.args[1]) is int
            ):
                values[node] = whole[node.args[1]]
                self._ahead.discard(node)
            elif node.op == "output":
                return map_arg(node.args[0], values.__getitem__)
            else:
                self.node = node
                values[node] = self._other(node)
                memo, overload = self._memo_table(), None if self.autocast or self._ahead else OpOverload
        return None

    def _argument(self, value: Any) -> Any:
        if type(value) is Node:
            return self.values[value]
        return tuple(map(self._argument, value)) if isinstance(value, (list, tuple)) else value

    def _memo_table(self) -> dict[Any, Any]:
        return self.memo.table(self.scope.target, len(self.scope.views))

    def _call(self, node: Node, args: list[Any], kwargs: Any, key: Any) -> Any:
        scope, self.node = self.scope, node
        op = operator_for(node.target)
        writes, reads_indices = op.writes and bool(op.written_arguments(args, kwargs)), checks.reads_indices(op)
        if checks.reads_storage(op):  # its check needs every step before it, as after a write
            writes = reads_indices = True
        if key is not None and (writes or reads_indices):
            key = (key,)  # the loop must not find it, since the same specs may hold other values or share memory
        result = self.memo.answer(scope, key if op.is_memoisable else None, op, scope, args, kwargs)
        if writes:
            self.feed.note_write()
        if reads_indices or (writes and checks.may_overlap(op) and _may_share_memory(node.all_input_nodes)):
            self.feed.check(node, result)
        for written, spec in op.written_tensors(node.args, node.kwargs, result) if writes else ():
            if isinstance(written, Node) and self.values[written] != spec:
                self.change(written, spec)
        return result

    def _other(self, node: Node) -> Any:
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
            return self._call(node, list(args), kwargs, None)
        result = self.python.call(node, self.target_of(node), args, kwargs)
        if traced := self.traced.get(node):
            operators = [step.operator for step in traced.steps if step.operator]
            if any(step.written for step in traced.steps) or any(map(checks.reads_storage, operators)):
                self.feed.note_write()
            if any(checks.reads_indices(op) or checks.may_overlap(op) or checks.reads_storage(op) for op in operators):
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
