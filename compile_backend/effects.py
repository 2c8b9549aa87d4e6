"""What each node reads and writes, and the dependency graph that follows from it."""

from __future__ import annotations

import operator
from collections import defaultdict
from functools import cache
from typing import Any

import networkx as nx
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from meta_kernels import Report, TensorSpec
from meta_kernels.compat import dynamo as compat
from meta_kernels.compat.dynamo import name_of
from meta_kernels.compat.pytree import tree_leaves

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
IN_PLACE_OPERATORS = {getattr(operator, f"i{name}") for name in _OPERATORS.split()}
# Pure methods and functions that are not named for an ATen op.
_CASTS = ("float", "double", "half", "bfloat16", "long", "int", "bool", "cpu", "cuda")
_ALSO_PURE = {*_CASTS, "getitem", "getattr", "truediv", "floordiv", "mod", "and_", "or_", "invert"}
# Their schemas do not tell all that they do.
_IMPURE = ("batch_norm", "instance_norm", "rrelu", "embedding", "assert", "requires_grad", "detach_", "backward_")
# After these, a tensor's spec or its extent in memory is not what it seems.
_UNTRACKABLE = ("as_strided", "setattr", "_reinterpret_tensor", "_reshape_alias")
_RANDOM_STATE = object()


class Effects:
    """A node whose effects are not known is a barrier, and nothing moves across it.

    Distinct inputs are taken not to overlap; `InputTest` sees to that on each call.
    """

    def __init__(self, nodes: list[Node], report: Report) -> None:
        self.order = nx.DiGraph()  # on positions in `nodes`
        self.memory: dict[Node, frozenset[Any]] = {}  # a token for each storage that a result may live in
        self.differentiated: set[Node] = set()  # calls that autograd may record
        self.is_trackable = True
        self._nodes, self._report = nodes, report
        self._position = {node: at for at, node in enumerate(nodes)}
        self._writer: dict[Any, int] = {}
        self._readers: dict[Any, list[int]] = defaultdict(list)
        self._barrier, self._since_barrier = -1, list[int]()
        self._needs_grad: set[Any] = set()  # nodes and storages
        self._numbers: dict[Any, int] = {}
        self.scalars: dict[Node, int] = {}  # those made from scalars alone; equal numbers mean equal values
        self._states: dict[tuple[Node, Node], Any] = {}
        self._written: set[Any] = set()
        is_grad_enabled = torch.is_grad_enabled()
        for at, node in enumerate(nodes):
            self.order.add_node(at)
            if node.op in ("placeholder", "get_attr"):
                self.memory[node] = report.storages(node)
                if getattr(report[node], "requires_grad", isinstance(report[node], Exception)):
                    self._needs_grad.add(node)
                continue
            written = self._written_by(node)
            self.memory[node] = frozenset() if node.op == "output" else report.storages(node)
            self._follow_grad(node, written, is_grad_enabled)
            self._link(at, node, written)
            is_grad_enabled = compat.grad_mode_after(node, is_grad_enabled)

    def identity(self, value: Any, user: Node) -> Any:
        """Equal for arguments that are sure to hold one value, as `-lr` does in each turn of a loop."""
        return self._states.get((value, user), value) if isinstance(value, Node) else (type(value), repr(value))

    def allocated(self, node: Node) -> list[TensorSpec]:
        """The results of a call that have memory of their own."""
        if not node.op.startswith("call_") or not self._is_new(node):
            return []
        return [x for x in tree_leaves(self._report[node]) if isinstance(x, TensorSpec)]

    def written_inputs(self) -> set[Node]:
        """Those that a call which may be moved writes."""
        inputs = [node for node in self._nodes if node.op in ("placeholder", "get_attr")]
        return {node for node in inputs if not self._written.isdisjoint(self.memory[node])}

    def _written_by(self, node: Node) -> list[Node] | None:
        """The arguments that the call changes, or None if it may do anything."""
        name, out = name_of(node), node.kwargs.get("out")
        if any(word in name for word in _UNTRACKABLE) or (_has_tag(name, torch.Tag.inplace_view) and name != "detach_"):
            self.is_trackable = False
        if node.op == "output":
            return None
        result = self._report[node]
        if out is not None and (not isinstance(out, Node) or result != self._report[out]):
            self.is_trackable = False
        if isinstance(result, Exception) or any(word in name for word in _IMPURE) or out is not None:
            return None
        first = node.args[0] if node.args else None
        if node.target in IN_PLACE_OPERATORS or node.target is operator.setitem or _writes_first(name):
            written = list(first) if isinstance(first, (list, tuple)) else [first]
            return written if all(isinstance(x, Node) for x in written) else None  # type: ignore[return-value]
        if isinstance(node.target, compat.OpOverload):
            return [] if name and result is not None and not compat.is_mutable(node.target) else None
        return [] if result is not None and _is_pure(name) else None

    def _is_new(self, node: Node) -> bool:
        """Whether its result shares no memory with its inputs."""
        return all(self.memory[node].isdisjoint(self.memory[source]) for source in node.all_input_nodes)

    def _follow_grad(self, node: Node, written: list[Node] | None, is_enabled: bool) -> None:
        name, marked = name_of(node), self._needs_grad
        if name == "detach" or (name == "getattr" and node.args[1] == "data") or node.op == "output":
            return
        plain = [x for x in node.all_input_nodes if x not in marked and marked.isdisjoint(self._stamps(x))]
        is_fed = len(plain) < len(node.all_input_nodes)
        is_opaque = isinstance(self._report[node], Exception) or "requires_grad" in (name.rstrip("_"), *node.kwargs)
        if is_enabled and not name and not str(getattr(node.target, "__module__", "")).startswith("torch."):
            is_opaque = True  # a module, or a function of the user's, may hold parameters
        if is_fed and is_enabled:
            self.differentiated.add(node)
        is_alias = not self.memory[node] or not self._is_new(node)
        if (is_fed and (is_enabled or is_alias)) or (is_opaque and self.memory[node]):
            marked.add(node)
        if (is_fed and is_enabled) or "requires_grad" in name:  # what it writes may need grad now, with its views
            for x in plain if written is None else set(written).intersection(plain):
                marked.update(self._stamps(x))

    def _stamps(self, node: Node) -> list[Any]:
        return [("storage", token) for token in self.memory[node]]

    def _link(self, at: int, node: Node, written: list[Node] | None) -> None:
        before = {self._position[source] for source in node.all_input_nodes}
        if written is None:
            before.update(self._since_barrier)
        else:
            reads = set() if _is_member(node) else {t for source in node.all_input_nodes for t in self.memory[source]}
            writes = {token for source in written for token in self.memory[source]}
            if _has_tag(name_of(node), torch.Tag.nondeterministic_seeded):
                writes.add(_RANDOM_STATE)
            self._number(node, is_pure=not writes)
            before.update(self._writer[token] for token in reads | writes if token in self._writer)
            for token in reads - writes:
                self._readers[token].append(at)
            for token in writes:
                before.update(self._readers.pop(token, ()))
                self._writer[token] = at
            self._written |= writes
            self._since_barrier.append(at)
        self.order.add_edges_from((source, at) for source in (*before, self._barrier) if source >= 0)
        if written is None:
            self._barrier, self._since_barrier = at, []

    def _number(self, node: Node, is_pure: bool) -> None:
        """Numbers scalars by how they were computed, and from which writes."""
        for source in node.all_input_nodes:
            if _is_scalar(self._report[source]):
                writes = tuple(self._writer.get(token) for token in self.memory[source])
                state: Any = (source, writes, self._barrier) if writes else (source,)
                if source in self.scalars and not any(w is not None for w in writes) and self._is_recent(source):
                    state = (self.scalars[source],)
                self._states[source, node] = state
        sources = node.all_input_nodes
        is_new = self._is_new(node) and "empty" not in name_of(node)
        if is_pure and is_new and sources and all(_is_scalar(self._report[x]) for x in (node, *sources)):
            recipe = repr(map_arg((node.args, node.kwargs), lambda x: repr(self.identity(x, node))))
            self.scalars[node] = self._numbers.setdefault((node.target, recipe, self._barrier), len(self._numbers))

    def _is_recent(self, node: Node) -> bool:
        return not self.memory[node] or self._position[node] > self._barrier


def _is_scalar(value: Any) -> bool:
    return not value.shape if isinstance(value, TensorSpec) else not isinstance(value, (list, tuple, Exception))


def _is_member(node: Node) -> bool:
    """It picks one result of a foreach call."""
    if node.target is not operator.getitem or type(node.args[1]) is not int or not isinstance(node.args[0], Node):
        return False
    return name_of(node.args[0]).startswith("_foreach_")


@cache
def _writes_first(name: str) -> bool:
    is_private = name.startswith("_") and not name.startswith("_foreach_")
    return name.endswith("_") and not is_private and name not in _ALSO_PURE and bool(compat.overloads(name))


@cache
def _is_pure(name: str) -> bool:
    if name in _ALSO_PURE or name.startswith("sym_"):
        return True
    return (not name.startswith("_") or name.startswith("_foreach_")) and bool(compat.overloads(name))


@cache
def _has_tag(name: str, tag: Any) -> bool:
    return bool(name) and any(tag in op.tags for op in compat.overloads(name))
