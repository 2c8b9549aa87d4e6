"""Nodes that call Python: arithmetic on sizes, assertions, and torch's Python API, which is traced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from meta_kernels.compat import graphs as compat
from meta_kernels.compat.ops import HigherOrderOperator
from meta_kernels.compat.patching import Rollback
from meta_kernels.core.checks import fail, require
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec, with_grad
from meta_kernels.graphs.frame import Frame, Traced
from meta_kernels.tensors import arithmetic
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.subclasses import is_wrapper
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import leaves, map_tree

_AUTOCAST_DEVICES = ("cpu", "cuda")
_NEED_AUTOGRAD = ("backward", "retain_grad", "register_hook")


def ambient_autocast() -> dict[str, torch.dtype]:
    return {kind: torch.get_autocast_dtype(kind) for kind in _AUTOCAST_DEVICES if torch.is_autocast_enabled(kind)}


class PythonCalls:
    """`rollback` runs when the walk ends."""

    def __init__(self, frame: Frame, rollback: Rollback) -> None:
        self._frame, self._rollback = frame, rollback
        self._tracer: Any = None

    def call(self, node: Node, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        frame = self._frame
        if node.op == "call_function":
            if target in compat.ASSERTIONS and isinstance(args[0], arithmetic.SCALARS):
                return require(args[0], "the graph asserts `{}`", args[0])  # type: ignore[arg-type]
            if target is torch.Size:
                return tuple(*args)
            if target is torch.sym_sum:
                return sum(args[0] if len(args) == 1 else args)
            function = arithmetic.FUNCTIONS.get(target)
            if function and not kwargs and all(isinstance(arg, arithmetic.SCALARS) for arg in args):
                try:
                    return frame.scope.simplify(function(*args))
                except (ZeroDivisionError, OverflowError) as error:
                    fail("{}", error)
            if target is compat.ENTER_AUTOCAST:
                return self._enter_autocast(*args, **kwargs)
            if target is compat.EXIT_AUTOCAST:
                frame.autocast = args[0]
                return None
            if target in compat.IGNORED:
                return None
            if target is compat.GET_DATA:
                target = torch.detach
            if not isinstance(target, HigherOrderOperator):
                require_runnable(target)
        elif target in _NEED_AUTOGRAD:
            raise UnsupportedOp(f"{target} needs autograd, which propagate does not follow; use trace")
        return self._memoised(node, target)

    def _enter_autocast(self, device_type: str, dtype: Any = None, enabled: bool = True, cache: Any = None) -> Any:
        return self._frame.switch_autocast(device_type, dtype, enabled)

    def _memoised(self, node: Node, target: Any) -> Any:
        frame, sources = self._frame, node.all_input_nodes
        positions = {source: (Node, at) for at, source in enumerate(sources)}
        values = [frame.values[source] for source in sources]
        key = (target, _frozen((node.args, node.kwargs, values), positions), *frame.autocast.items())
        traced = frame.traced[node] = frame.memo.answer(
            frame.scope, key, self.tracing, partial(self._trace, node, target)
        )
        return traced.result

    def tracing(self, work: Callable[[Any], Any]) -> Any:
        """Calls `work` with the walk's tracer, while that intercepts torch."""
        from meta_kernels.tracing.patches import PATCHES, intercept  # a graph of ATen ops needs none of this
        from meta_kernels.tracing.tracer import Tracer

        frame = self._frame
        if self._tracer is None:
            self._tracer = Tracer(frame.scope, is_silent=True)
            PATCHES.use(self._rollback)  # they are inert between nodes, and cost several times what a node does

        def run() -> Any:
            with torch.no_grad(), _casting(frame.autocast):
                return work(self._tracer)

        try:
            with compat.without_modes():
                return intercept(self._tracer, run)
        except UnsupportedOp:
            raise  # the walk says where
        except Exception as raised:
            if (error := self._tracer.diagnose(raised)) is raised:
                raise
            error.origin = frame.locate()
            raise error from None

    def _trace(self, node: Node, target: Any, tracer: Any) -> Traced:
        def records(tree: Any) -> Any:
            return map_tree(lambda x: tracer.to_spec_tensor(x).record if isinstance(x, torch.Tensor) else x, tree)

        values, steps = self._frame.values, tracer.log.run.steps
        inputs = {source: map_tree(tracer.wrap_input, values[source]) for source in node.all_input_nodes}
        given, start = records(list(inputs.values())), len(steps)
        result = invoke(node, target, inputs)
        if wrappers := [type(x).__name__ for x in leaves(result) if is_wrapper(x)]:
            raise UnsupportedOp(f"a {wrappers[0]} is not supported in a graph; use trace")
        outputs = map_tree(lambda x: without_grad(tracer.unwrap_output(x)), result)
        returned, reshaped = None, []
        for at, (source, value) in enumerate(inputs.items()):
            if type(value) is SpecTensor:
                returned = at if value is result else returned
                if value.spec != without_grad(values[source]):
                    reshaped.append((at, value.spec))
        made = map_tree(lambda x: tracer.unwrap_output(x) if isinstance(x, SYMBOLIC_TYPES) else x, records(result))
        return Traced(outputs, returned, reshaped, given, steps[start:], made, tracer.log.run.is_rewritten)


def require_runnable(function: Any, allowed: tuple[Any, ...] = ()) -> None:
    if function not in allowed and compat.is_non_tensor_call(function):
        raise UnsupportedOp(f"{function.__name__} works on torch's own state, and is not run")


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
