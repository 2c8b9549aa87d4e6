"""Nodes that call Python: arithmetic on sizes, assertions, and torch's Python API, which is traced."""

from __future__ import annotations

import contextlib
import importlib
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from meta_kernels.core.checks import require
from meta_kernels.core.spec import TensorSpec, with_grad
from meta_kernels.graphs import scalars
from meta_kernels.report.trees import leaves, map_tree
from meta_kernels.tensors.tensor import SpecTensor

if TYPE_CHECKING:
    from meta_kernels.graphs.walk import Walk

_ASSERTIONS = (torch._check, torch._assert)


class PythonCalls:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._tracer: Any = None

    def call(self, node: Node, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        walk = self._walk
        if node.op == "call_function":
            if target in _ASSERTIONS and isinstance(args[0], scalars.SCALARS):
                return require(args[0], "the graph asserts `{}`", args[0])  # type: ignore[arg-type, func-returns-value]
            if target is torch.sym_sum:
                return sum(args[0] if len(args) == 1 else args)
            function = scalars.FUNCTIONS.get(target)
            if function and not kwargs and all(isinstance(arg, scalars.SCALARS) for arg in args):
                return walk.scope.simplify(scalars.compute(function, args))
            if getattr(target, "__name__", None) in ("_enter_autocast", "_exit_autocast"):
                return self._switch_autocast(target.__name__, *args)
        return self._traced(node, target)

    def _switch_autocast(self, name: str, *args: Any) -> Any:
        """Dynamo's graphs open and close autocast with a node each."""
        walk = self._walk
        if name == "_exit_autocast":
            walk.autocast = args[0]
            return None
        device_type, dtype, enabled = (*args, None, True)[:3] if len(args) == 1 else (*args, True)[:3]
        return walk.switch_autocast(device_type, dtype, enabled)

    def _traced(self, node: Node, target: Any) -> Any:
        walk = self._walk
        if self._tracer is None:
            self._tracer = importlib.import_module("meta_kernels.tracing.tracer").Tracer(walk.scope)
            self._tracer.log.is_silent = True
        tracer = self._tracer
        try:
            with tracer, torch.no_grad(), contextlib.ExitStack() as casts:
                for device_type, dtype in walk.autocast.items():
                    casts.enter_context(torch.autocast(device_type, dtype))
                inputs = {source: map_tree(tracer.admit, walk.values[source]) for source in node.all_input_nodes}
                args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), inputs.__getitem__)
                args, kwargs = map_tree(lambda x: x, (args, kwargs))  # as plain lists and dicts
                result = (
                    getattr(args[0], target)(*args[1:], **kwargs)
                    if node.op == "call_method"
                    else target(*args, **kwargs)
                )
                used = {tracer.twin(x).memory for x in leaves(result) if isinstance(x, torch.Tensor)}
                outputs = map_tree(lambda x: _without_grad(tracer.release(x)), result)
        except Exception as raised:
            if (error := tracer.diagnose(raised)) is raised:
                raise
            error.origin = walk.locate()
            raise error from None
        walk.shared[node] = [
            s for s, value in inputs.items() if any(getattr(x, "memory", None) in used for x in leaves(value))
        ]
        for source, tensor in inputs.items():
            if type(tensor) is SpecTensor and tensor.spec != _without_grad(walk.values[source]):
                walk.change(source, tensor.spec)
        return outputs


def _without_grad(value: Any) -> Any:
    return with_grad(value, False) if type(value) is TensorSpec else value
