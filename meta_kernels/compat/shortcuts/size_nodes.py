"""The graph nodes of arithmetic on sizes, made only if something uses them.

While AOTAutograd traces, C++ checks the strides of every functional tensor that it wraps. torch makes a node for each
step of that, and removes nearly all at the end. Here such a step only takes its name and notes its place, so the nodes
that are used come out as they would have.
"""

from __future__ import annotations

import copy
import itertools
from typing import Any

import torch
from torch.fx import proxy, traceback
from torch.fx.experimental import proxy_tensor, sym_node
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, PythonKeyTracer

wrap_node: Any = sym_node.wrap_node
_order = itertools.count()
_AMBIENT = ("current_meta", "current_replay_node", "should_preserve_node_meta")


def is_plain(mode: Any) -> bool:
    return type(mode) is ProxyTorchDispatchMode


def register(tracer: Any, operator: Any, a: Any, b: Any, result: Any, is_symbol: bool) -> None:
    """What torch's `_sym_register` does, for SymNodes."""
    slots: Any = getattr(tracer.symnode_tracker, "sym_node_dict", None)
    step: Any = None if slots is None else _Step(tracer, operator, a, b, result)
    if step is None or not (tracer.enable_thunkify or step.reserve(slots)):
        with proxy_tensor.disable_proxy_modes_tracing():
            proxy_tensor._sym_register(tracer, operator, (wrap_node(a), wrap_node(b)), wrap_node(result))
    elif is_symbol:
        proxy_tensor.set_proxy_slot(wrap_node(result), tracer, step)
    else:
        slots[result] = step


class _Step:
    """Stands where torch has a thunk."""

    __slots__ = ("ambient", "anchor", "call", "name", "order", "proxy", "sequence_number", "tracer")

    def __init__(self, tracer: Any, *call: Any) -> None:
        self.tracer, self.call = tracer, call
        self.proxy: Any = None
        self.name: Any = None

    def reserve(self, slots: dict[Any, Any]) -> bool:
        """Does all that making the node now would do to the rest of the graph."""
        tracer, (operator, a, b, _) = self.tracer, self.call
        graph: Any = tracer.graph
        if type(tracer) is not PythonKeyTracer or tracer.record_stack_traces or tracer.module_stack:
            return False
        operands: list[Any] = [slots.get(node) for node in (a, b) if node.constant is None]
        if None in operands or getattr(graph._insert, "__self__", None) is not graph._root:
            return False
        for operand in operands:
            if (operand.name or operand.proxy) is None if type(operand) is _Step else operand.f is not None:
                with proxy_tensor.disable_proxy_modes_tracing():
                    operand.force()
        self.name = graph._graph_namespace.create_name(operator.__name__, None)
        self.anchor, self.order = graph._root._prev, next(_order)  # type: ignore[union-attr]
        meta = traceback.current_meta.copy()
        if "custom" in meta:
            meta["custom"] = copy.copy(meta["custom"])
        self.ambient = meta, traceback.current_replay_node, traceback.should_preserve_node_meta
        self.sequence_number = proxy._get_seq_nr()
        return True

    def force(self) -> Any:
        if self.proxy is None:
            self.proxy = self._make() if self.name is None else self._make_in_place()
        return self.proxy

    def _make(self) -> Any:
        operator, a, b, result = self.call
        return proxy_tensor._compute_proxy(self.tracer, operator, (wrap_node(a), wrap_node(b)), wrap_node(result))

    def _make_in_place(self) -> Any:
        tracer, (operator, a, b, result) = self.tracer, self.call
        slots, graph, names = tracer.symnode_tracker.sym_node_dict, tracer.graph, tracer.graph._graph_namespace
        args = tuple([slots[node].force().node if node.constant is None else node.constant for node in (a, b)])
        orders = vars(tracer).setdefault("_meta_kernels_orders", {})
        anchor = self.anchor
        while orders.get(anchor._next, self.order) < self.order:
            anchor = anchor._next
        counts, now = dict(names._base_count), [getattr(traceback, name) for name in _AMBIENT]
        names._used_names.remove(self.name)
        try:
            vars(traceback).update(zip(_AMBIENT, self.ambient, strict=True))
            with graph.inserting_after(anchor):
                node = tracer.create_node("call_function", operator, args, {}, self.name)
        finally:
            vars(traceback).update(zip(_AMBIENT, now, strict=True))
            names._base_count.update(counts)
        if "seq_nr" in node.meta:
            node.meta["seq_nr"] = self.sequence_number
        orders[node] = self.order
        return proxy_tensor.set_meta(torch.fx.Proxy(node, tracer), wrap_node(result))
