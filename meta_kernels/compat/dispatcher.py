"""Stepping in between the dispatcher's keys, and asking autograd and functorch what they are doing."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch._functorch.pyfunctorch
import torch.utils._device

from meta_kernels.compat.patching import Rollback

_C: Any = torch._C
_forward_ad = torch.autograd.forward_ad
# A dispatch key above autograd and autocast that torch leaves unused. Only a tracing thread turns it on,
# so the kernels registered for it are inert everywhere else.
_KEY_NAME = "DeferredInit"
_KEY = _C._dispatch_key_parse(_KEY_NAME)
_BELOW_KEY = _C._dispatch_keyset_full_after(_KEY)
# A second such key, for the composites that the first leaves alone. It is off until a trace meets inference mode.
_INFERENCE_KEY_NAME = "TESTING_ONLY_GenericMode"
_INFERENCE_KEY = _C._dispatch_key_parse(_INFERENCE_KEY_NAME)
_BELOW_INFERENCE_KEY = _C._dispatch_keyset_full_after(_INFERENCE_KEY)
_WITH_KERNELS = _BELOW_INFERENCE_KEY.remove(_C.DispatchKey.PythonTLSSnapshot)
_INTERCEPTING = (
    _C.DispatchKeySet(_KEY).add(_INFERENCE_KEY).add(_C.DispatchKey.Python).add(_C.DispatchKey.PythonTLSSnapshot)
)
parse_to = _C._nn._parse_to  # the arguments of `Module.to`
_has_kernel = functools.cache(_C._dispatch_has_kernel_for_dispatch_key)  # asked of ATen's ops alone
_CUDA_AUTOCAST = _C.DispatchKeySet(_C.DispatchKey.AutocastCUDA)

NAMESPACES = (_C._VariableFunctions, _C.TensorBase, _C._nn, _C._fft)  # of the functions that C++ defines
FACTORIES = torch.utils._device._device_constructors()
is_transformed: Callable[[torch.Tensor], bool] = _C._functorch.is_functorch_wrapped_tensor
# Under autograd's own vmap, which `is_grads_batched` and a vectorized `jacobian` use.
is_batched_gradient: Callable[[torch.Tensor], bool] = _C._functorch.is_legacy_batchedtensor
is_under_transform: Callable[[], bool] = _C._are_functorch_transforms_active
_RENUMBERED = 1 << 62
next_autograd_node: Callable[[], int] = _C._autograd._get_sequence_nr
has_compatible_shallow_copy_type = torch._has_compatible_shallow_copy_type
swap_contents: Callable[[torch.Tensor, torch.Tensor], None] = _C._swap_tensor_impl
# Higher-order ops that only call a function, such as an `autograd.Function` under vmap, and how to run each.
PLAIN_CALLS: dict[str, Callable[..., Any]] = {
    "custom_function_call": torch._functorch.pyfunctorch.dispatch_functorch,
    **dict.fromkeys(
        ("flat_apply", "out_dtype"),
        lambda op, args, kwargs: op.dispatch(_C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs),
    ),
}


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "IMPL")


@functools.cache
def _let_other_ops_pass() -> None:
    for key in (_KEY_NAME, _INFERENCE_KEY_NAME):
        _library("_").fallback(torch.library.fallthrough_kernel, key)


def intercept(op: Any, kernel: Callable[..., Any]) -> None:
    """`kernel` gets the dispatch keys, for `pass_on`, and then the op's arguments."""
    _let_other_ops_pass()
    _library("aten").impl(op, kernel, _KEY_NAME, with_keyset=True)


def intercept_in_inference(op: Any, kernel: Callable[..., Any]) -> None:
    """The same on the second key, with `pass_on_in_inference`."""
    _library(op.namespace).impl(op, kernel, _INFERENCE_KEY_NAME, with_keyset=True)


def start_intercepting(rollback: Rollback) -> None:
    """Turns the key on for this thread. `rollback` turns it off, and pops the modes that were pushed since."""
    for key in (_KEY, _INFERENCE_KEY):
        rollback.add(_C._dispatch_tls_set_dispatch_key_included, key, _C._dispatch_tls_is_dispatch_key_included(key))
    rollback.add(_pop_modes, _C._len_torch_function_stack(), _C._len_torch_dispatch_stack())
    _C._dispatch_tls_set_dispatch_key_included(_KEY, True)
    if torch.is_inference_mode_enabled():
        start_intercepting_inference()


def start_intercepting_inference() -> None:
    """Turns the second key on, for the rest of the trace: inference tensors outlive their mode."""
    _C._dispatch_tls_set_dispatch_key_included(_INFERENCE_KEY, True)


def is_intercepting_inference() -> bool:
    return bool(_C._dispatch_tls_is_dispatch_key_included(_INFERENCE_KEY))


def _pop_modes(function_modes: int, dispatch_modes: int) -> None:
    while _C._len_torch_function_stack() > function_modes:
        _C._pop_torch_function_stack()
    while _C._len_torch_dispatch_stack() > dispatch_modes:
        _C._pop_torch_dispatch_stack(None)


def has_mode_above(mode: Any) -> bool:
    """Whether a dispatch mode of another class was entered after it."""
    count = _C._len_torch_dispatch_stack()
    return count > 1 and type(_C._get_dispatch_stack_at(count - 1)) is not type(mode)


def has_other_modes(mode: Any) -> bool:
    """Whether any dispatch mode but this one is on, a compiler's included."""
    count = _C._len_torch_dispatch_stack()
    return count > 1 or (count == 1 and _C._get_dispatch_stack_at(0) is not mode)


def is_alone(mode: Any) -> bool:
    """Whether a call goes straight to this dispatch mode: no other mode, transform or backward pass is on."""
    return (
        _C._len_torch_dispatch_stack() == 1
        and not (_C._len_torch_function_stack() or is_under_transform())
        and _forward_ad._current_level < 0
        and _C._get_dispatch_stack_at(0) is mode
        and _C._current_autograd_node() is None
    )


def pass_on(op: Any, keys: Any, args: Any, kwargs: Any) -> Any:
    return op.redispatch(keys & _BELOW_KEY, *args, **kwargs)


def pass_on_in_inference(op: Any, keys: Any, args: Any, kwargs: Any) -> Any:
    return op.redispatch(keys & _BELOW_INFERENCE_KEY, *args, **kwargs)


def without_inference_key() -> contextlib.AbstractContextManager[None]:
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_INFERENCE_KEY))  # type: ignore[no-any-return]


def without_interception() -> contextlib.AbstractContextManager[None]:
    """Calls inside it skip both keys and the dispatch modes, and keep autograd and autocast."""
    return _C._ExcludeDispatchKeyGuard(_INTERCEPTING)  # type: ignore[no-any-return]


def goes_to_modes(keys: Any) -> bool:
    """Whether no kernel, such as autograd's or autocast's, lies between the second key and the dispatch modes."""
    return bool((keys & _WITH_KERNELS).highestPriorityTypeId() == _C.DispatchKey.Python)


def with_defaults(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return [*args, *itertools.starmap(kwargs.get, _defaults(op)[len(args) :])]


@functools.cache
def _defaults(op: Any) -> list[tuple[str, Any]]:
    return [(argument.name, argument.default_value) for argument in op._schema.arguments]


def casts_on_cpu(op: Any) -> bool:
    return torch.is_autocast_enabled("cpu") and _has_kernel(op._name, "AutocastCPU")


def is_cast(name: str) -> bool:
    """Whether autocast is on for a device on which it casts the op."""
    return any(
        torch.is_autocast_enabled(device) and _has_kernel(f"aten::{name}", key)
        for device, key in (("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA"))
    )


def without_cuda_autocast() -> contextlib.AbstractContextManager[None]:
    return _C._ExcludeDispatchKeyGuard(_CUDA_AUTOCAST)  # type: ignore[no-any-return]


def is_transforming() -> bool:
    """Under vmap, grad or jvp, or with forward-mode tangents about."""
    return bool(is_under_transform() or _forward_ad._current_level >= 0)


def without_transforms() -> contextlib.AbstractContextManager[Any]:
    """Calls inside it give plain tensors, and not those of the vmap or grad that is running."""
    if is_under_transform():
        return torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack()
    return contextlib.nullcontext()


def unwrapped(tensor: torch.Tensor) -> Any:
    while is_transformed(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
    return tensor


def form_without_flag(func: Any) -> Any:
    return torch._jit_internal.boolean_dispatched[func]["if_false"]


def running_backward_node() -> int | None:
    """The number that it was made with."""
    if (node := _C._current_autograd_node()) is None:
        return None
    number: int = node._sequence_nr()
    return number if number < _RENUMBERED else node.metadata.get(_RENUMBERED, number)


def renumber_nodes(roots: list[Any], first: int, new_number: Callable[[int], int]) -> None:
    """Those from number `first` on, each once. They stay above all earlier nodes, and may tie with each other."""
    pending = [getattr(root, "grad_fn", None) for root in roots]
    while pending:
        if (node := pending.pop()) is not None and first <= (number := node._sequence_nr()) < _RENUMBERED:
            node.metadata[_RENUMBERED] = number
            node._set_sequence_nr(_RENUMBERED + new_number(number))
            pending += [following for following, _ in node.next_functions]


def gradient_shapes() -> list[Any]:
    """The shapes that the running backward node's results must have. Autograd sums them down to these."""
    node = _C._current_autograd_node()
    edges = () if node is None else node.next_functions
    return [target._input_metadata[at].shape for target, at in edges if target is not None]


def default_device() -> torch.device | None:
    return torch.utils._device.CURRENT_DEVICE


def chosen_default_device() -> torch.device | None:
    """What `torch.set_default_device` was last given in this thread."""
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


def test_interception() -> bool:
    """Whether torch still puts the first key above autocast and autograd, and the second above the modes."""
    return bool(_BELOW_KEY.has(_C.DispatchKey.AutocastCPU) and _BELOW_INFERENCE_KEY.has(_C.DispatchKey.Python))


def keep_torch_function(rollback: Rollback) -> None:
    """In Python 3.14, Ctrl-C can fall between a guard's entry and its block, which leaves the function modes off."""
    guard = _C.DisableTorchFunction()
    leave = partial(guard.__exit__, None, None, None)  # each exit sets the state that the entry found
    list(map(operator.call, (guard.__enter__, leave)))  # no Python runs between the two
    rollback.add(leave)
