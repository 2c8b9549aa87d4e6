"""Nodes that call Python: arithmetic on sizes, assertions, and torch's Python API, which is traced."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.fx import Node

from meta_kernels.core.checks import require
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.ordering import is_static
from meta_kernels.core.scope import MEMO_SIZE
from meta_kernels.core.spec import TensorSpec, with_grad
from meta_kernels.graphs import private, scalars
from meta_kernels.report.trees import leaves, map_tree
from meta_kernels.tensors.tensor import SpecTensor

if TYPE_CHECKING:
    from meta_kernels.graphs.walk import Walk

_AUTOCAST_DEVICES = ("cpu", "cuda")
_NEED_AUTOGRAD = ("backward", "retain_grad", "register_hook")


class _Answer(NamedTuple):
    """A call's result, and what it did with the node's inputs, which are given by position."""

    result: Any
    shared: list[int]
    returned: int | None
    reshaped: list[tuple[int, TensorSpec]]


def ambient_autocast() -> dict[str, torch.dtype]:
    return {kind: torch.get_autocast_dtype(kind) for kind in _AUTOCAST_DEVICES if torch.is_autocast_enabled(kind)}


class PythonCalls:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._tracer: Any = None
        self._patches = contextlib.ExitStack()

    def close(self) -> None:
        self._tracer = None
        self._patches.close()

    def call(self, node: Node, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        walk = self._walk
        if node.op == "call_function":
            if target in private.ASSERTIONS and isinstance(args[0], scalars.SCALARS):
                return require(args[0], "the graph asserts `{}`", args[0])  # type: ignore[arg-type]
            if target is torch.Size:
                return tuple(*args)
            if target is torch.sym_sum:
                return sum(args[0] if len(args) == 1 else args)
            function = scalars.FUNCTIONS.get(target)
            if function and not kwargs and all(isinstance(arg, scalars.SCALARS) for arg in args):
                return walk.scope.simplify(scalars.compute(function, args))
            if target is private.ENTER_AUTOCAST:
                return self._enter_autocast(*args, **kwargs)
            if target is private.EXIT_AUTOCAST:
                walk.autocast = args[0]
                return None
            if target in private.IGNORED:
                return None
            if target is private.GET_DATA:
                target = torch.detach
            private.require_runnable(target)
        elif target in _NEED_AUTOGRAD:
            raise UnsupportedOp(f"{target} needs autograd, which propagate does not follow; use trace")
        return self._memoised(node, target)

    def _enter_autocast(self, device_type: str, dtype: Any = None, enabled: bool = True, cache: Any = None) -> Any:
        return self._walk.switch_autocast(device_type, dtype, enabled)

    def _memoised(self, node: Node, target: Any) -> Any:
        walk, sources = self._walk, node.all_input_nodes
        scope = walk.scope
        positions = {source: (Node, at) for at, source in enumerate(sources)}
        values = [walk.values[source] for source in sources]
        key = (target, _frozen((node.args, node.kwargs, values), positions), *walk.autocast.items())
        try:
            answer = scope.memo.get(key)
        except TypeError:
            answer = self._traced(node, target)
        if answer is None:
            reads = scope.value_reads
            answer = self._traced(node, target)
            if scope.value_reads == reads and len(scope.memo) < MEMO_SIZE:
                scope.memo[key] = answer
        walk.shared[node] = [sources[at] for at in answer.shared]
        for at, spec in answer.reshaped:
            walk.change(sources[at], spec)
        if answer.returned is not None:
            walk.returned[node] = sources[answer.returned]
        return answer.result

    @contextlib.contextmanager
    def tracing(self) -> Iterator[Any]:
        """The walk's tracer, entered."""
        walk = self._walk
        if self._tracer is None:
            self._tracer = importlib.import_module("meta_kernels.tracing.tracer").Tracer(walk.scope)
            self._tracer.log.is_silent = True
            # They are inert between nodes, and applying them costs several times what a node does.
            self._patches.enter_context(importlib.import_module("meta_kernels.tracing.patches").applied())
        tracer = self._tracer
        try:
            with private.without_modes(), tracer, torch.no_grad(), _casting(walk.autocast):
                yield tracer
        except UnsupportedOp:
            raise  # the walk says where
        except Exception as raised:
            if (error := tracer.diagnose(raised)) is raised:
                raise
            error.origin = walk.locate()
            raise error from None

    def _traced(self, node: Node, target: Any) -> _Answer:
        walk = self._walk
        with self.tracing() as tracer:
            inputs = {source: map_tree(tracer.admit, walk.values[source]) for source in node.all_input_nodes}
            result = invoke(node, target, inputs)
            used = {tracer.twin(x).memory for x in leaves(result) if isinstance(x, torch.Tensor)}
            outputs = map_tree(lambda x: without_grad(tracer.release(x)), result)
        shared, returned, reshaped = [], None, []
        for at, (source, value) in enumerate(inputs.items()):
            if any(getattr(x, "memory", None) in used for x in leaves(value)) or _may_be_kept(target, value):
                shared.append(at)
            if type(value) is SpecTensor:
                returned = at if value is result else returned
                if value.spec != without_grad(walk.values[source]):
                    reshaped.append((at, value.spec))
        return _Answer(outputs, shared, returned, reshaped)


def invoke(node: Node, target: Any, inputs: dict[Node, Any]) -> Any:
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), inputs.__getitem__)
    args, kwargs = map_tree(lambda x: x, (args, kwargs))  # as plain lists and dicts
    return getattr(args[0], target)(*args[1:], **kwargs) if node.op == "call_method" else target(*args, **kwargs)


@contextlib.contextmanager
def _casting(dtypes: dict[str, torch.dtype]) -> Iterator[None]:
    """Autocast as the graph has it at this node, whatever the caller's is."""
    outer = [(kind, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in _AUTOCAST_DEVICES]
    for kind, _, dtype in outer:
        torch.set_autocast_enabled(kind, kind in dtypes)
        torch.set_autocast_dtype(kind, dtypes.get(kind, dtype))
    try:
        yield
    finally:
        for kind, is_enabled, dtype in outer:
            torch.set_autocast_enabled(kind, is_enabled)
            torch.set_autocast_dtype(kind, dtype)


def _may_be_kept(target: Any, x: Any) -> bool:
    """A trace copies a tensor that is contiguous only at some sizes, and eager would return it at those."""
    return target == "contiguous" and type(x) is SpecTensor and not is_static(x.spec.shape, x.spec.stride)


def _frozen(value: Any, positions: dict[Node, Any]) -> Any:
    """A key for arguments. It holds types too, as 1, 1.0 and True are equal."""
    kind = type(value)
    if kind is TensorSpec:
        return value
    if kind is Node:
        return positions[value]
    if isinstance(value, (list, tuple)):
        return kind, *[_frozen(item, positions) for item in value]
    if isinstance(value, dict):
        return dict, *[(name, _frozen(item, positions)) for name, item in value.items()]
    return (slice, _frozen((value.start, value.stop, value.step), positions)) if kind is slice else (kind, value)


def without_grad(value: Any) -> Any:
    return with_grad(value, False) if type(value) is TensorSpec else value
