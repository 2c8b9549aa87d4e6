"""What a `torch.compile` backend needs of Dynamo, and of the graphs that it captures."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch._dynamo
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from meta_kernels.compat.features import Feature
from meta_kernels.compat.ops import OpOverload as OpOverload

_TORCH_MODULES = ("torch", "torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft", "torch._ops.aten")


def _self_test() -> bool:
    """The check and the plan know these functions in a graph by identity."""
    modes = torch.autograd.grad_mode
    known = _data_getter(), torch._C._set_grad_enabled, modes._enter_inference_mode, modes._exit_inference_mode
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        x = torch.empty(2, 2, device="cpu")
        tells_layouts = [likeness_test([x])(y) for y in (x.clone(), x.T, x.int())] == [True, False, False]
    return tells_layouts and all(map(callable, known)) and is_plain_tensor(x) and bool(overloads("add"))


BACKEND = Feature("compile_backend", test=_self_test)


def _data_getter() -> Any:
    return torch._C._autograd._get_data_attr  # type: ignore[attr-defined]


def lookup_backend(backend: Any) -> Any:
    return torch._dynamo.lookup_backend(backend)


def mark_dynamic(tensor: torch.Tensor, dim: int) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, dim)


def likeness_test(tensors: list[torch.Tensor]) -> Callable[..., bool]:
    """Tells, in C++, whether its arguments have these tensors' shapes, strides, dtypes and devices. It keeps none."""
    guards: Any = torch._C._dynamo.guards
    return guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check  # type: ignore[no-any-return]


def fused(name: str) -> Any:
    return getattr(torch, f"_fused_{name}")


def register(backend: Callable[..., Any]) -> None:
    """Where an entry point declares the name, Dynamo registers it after this import, and would refuse a second."""
    if backend.__name__ not in torch.compiler.list_backends(exclude_tags=()):
        torch._dynamo.register_backend(backend)


def with_graph(module: GraphModule, graph: Graph) -> GraphModule:
    """Shares the module's tables of tensors, which Dynamo empties to free the state of an optimizer that has died."""
    copy = GraphModule(module, graph)
    copy.__dict__.update(_parameters=module._parameters, _buffers=module._buffers)
    return copy


def foreach(name: str) -> Any:
    return getattr(torch, f"_foreach_{name}")


def is_plain_tensor(value: Any) -> bool:
    """Neither a subclass, which may give an op any meaning, nor a wrapper of `torch.func`."""
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter, FakeTensor)
    return is_plain and not torch._C._functorch.is_functorch_wrapped_tensor(value)


def name_of(node: Node) -> str:
    """The name of the method, ATen op or function of torch or Python that a node calls. For others, ""."""
    target: Any = node.target
    if node.op != "call_function":
        return str(target) if node.op == "call_method" else ""
    if isinstance(target, OpOverload):
        return target._opname if target.namespace in ("aten", "prims") else ""
    module = getattr(target, "__module__", None)
    if module in (*_TORCH_MODULES, "_operator", "builtins", "math") or target is torch.norm:
        return target.__name__  # type: ignore[no-any-return]
    return "detach" if target is _data_getter() else ""


def grad_mode_after(node: Node, was_enabled: bool) -> bool:
    """True where it is not known."""
    if node.target is torch._C._set_grad_enabled:
        return node.args[0] is not False
    if node.target is torch.autograd.grad_mode._enter_inference_mode:
        return node.args[0] is not True
    return was_enabled or node.target is torch.autograd.grad_mode._exit_inference_mode


@cache
def overloads(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    return [getattr(packet, overload) for overload in packet.overloads()]


def is_mutable(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def example_of(node: Any) -> Any:
    """What Dynamo traced the node with."""
    return node.meta.get("example_value") if isinstance(node, Node) else None


def fixed_float(node: Node) -> float | None:
    """Dynamo passes a dynamic Python float in a tensor. If the node reads one that a guard has fixed, its value."""
    number = example_of(node) if node.target == "item" else None
    if not isinstance(number, torch.SymFloat) or not number.node.expr.is_number:
        return None
    source: Any = node.args[0]
    return float(number.node.expr) if getattr(source.meta.get("grapharg"), "pass_arg_as_tensor", False) else None


def hint_of(size: Any) -> int | None:
    """The value that a size had in the call being compiled. Reading it adds no guard."""
    return size.node.hint if isinstance(size, torch.SymInt) else size  # type: ignore[no-any-return]


def fake_mode() -> Any:
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)


def fake_tensor(mode: Any, shape: list[int], stride: list[int], dtype: torch.dtype, device: torch.device) -> Any:
    memory = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
    return FakeTensor(mode, memory, device) if type(mode) is FakeTensorMode else mode._make_fake_tensor(memory, device)


def call_compiled_apart(fn: Any, backend: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Compiles without using up the recompilations that the user's own `torch.compile(fn)` is allowed."""
    options: dict[str, Any] = {"backend": backend, "dynamic": False}
    if "isolate_recompiles" in inspect.signature(torch.compile).parameters:
        options["isolate_recompiles"] = True
    with torch._functorch.config.patch(fake_tensor_prefer_device_type="meta"):  # beside a device named in the code
        try:
            torch.compile(fn, **options)(*args, **kwargs)
        finally:
            if "isolate_recompiles" not in options:  # An older torch can only forget all that it compiled.
                code = getattr(getattr(fn, "forward", fn), "__code__", None)
                if code is not None:
                    torch._C._dynamo.eval_frame.reset_code(code)


def is_inductor(compiler: Any) -> bool:
    return compiler is lookup_backend("inductor")


def inductor(mode: str | None = None, options: dict[str, Any] | None = None) -> Any:
    return torch._TorchCompileInductorWrapper(mode, options, None)


def is_boxed(compiled: Any) -> bool:
    """Whether AOTAutograd passes it one list of inputs."""
    return getattr(compiled, "_boxed_call", False)


def mark_boxed(compiled: Any) -> None:
    compiled._boxed_call = True
