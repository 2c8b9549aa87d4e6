"""Composites whose C++ cannot choose rightly here: it does not see CUDA, or would guard on a size of 1.

Each takes the op's arguments, and returns its result or None to leave the call to torch.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.core.checks import known, numel
from meta_kernels.core.layout import contiguous
from meta_kernels.core.operators import apply
from meta_kernels.core.ordering import is_static
from meta_kernels.core.registry import find_op
from meta_kernels.core.reshaping import exact_reshape_strides, infer_shape, reshape_strides, surely_copies
from meta_kernels.core.scope import depends_on_values
from meta_kernels.core.spec import Shape, TensorSpec, with_grad
from meta_kernels.core.target import ambient_target
from meta_kernels.device.composites import recurrent
from meta_kernels.device.ops.internals import ANSWERS
from meta_kernels.device.ops.layout_guards import merges_dimensions, note_copy
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.device.state.log import Log
from meta_kernels.device.threads import running
from meta_kernels.rules.attention.choice import as_batch_of_one, attention_backend
from meta_kernels.rules.attention.scaled_dot_product import has_aligned_rows
from meta_kernels.rules.dropout import uses_fused_dropout
from meta_kernels.rules.norms.batch import uses_cudnn
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.subclasses import spec_of
from meta_kernels.tensors.tensor import SpecTensor
from symbolic.conditions import all_of

aten = torch.ops.aten
_CHOICE = find_op("_fused_sdp_choice")


def reshape(mode: RecordingMode, x: Any, sizes: list[Any]) -> Any:
    scope, given = mode.scope, tuple(mode.to_specs(sizes, []))
    key = None if scope.has_exact_copies else (reshape, x.spec, given, scope.facts.version)
    spec, shape, is_exact, stride, guards = mode.memo.answer(scope, key, _reshaped, mode, x, given)
    sizes = list(map(to_torch, shape))
    if stride is None:
        result = aten._unsafe_view.default(aten.clone.default(x, memory_format=torch.contiguous_format), sizes)
        if not is_exact and (x.deferred_guards or not is_static(spec.shape + shape, spec.stride)):
            note_copy(result, x, x.deferred_guards | {partial(surely_copies, spec, shape)})
    else:
        result = aten.view.default(x, sizes)
        if guards or (x.deferred_guards and merges_dimensions(x.spec, result.spec)):
            note_copy(result, x, guards | x.deferred_guards)
    result.deferred_guards = x.deferred_guards | guards
    return result


def _reshaped(mode: RecordingMode, x: Any, sizes: Shape) -> tuple[TensorSpec, Shape, bool, Any, frozenset[Any]]:
    """Its spec, the new shape, whether the trace branches on copying, the view's strides or None, and their guards."""
    spec = mode.scope.simplify(x.spec)
    shape = infer_shape(mode.scope.simplify(sizes), numel(spec))
    if is_exact := mode.scope.has_exact_copies and not depends_on_values(all_of([n > 1 for n in spec.shape + shape])):
        mode.commit_guards(x)
    find = exact_reshape_strides if is_exact else reshape_strides
    return spec, shape, is_exact, *mode.deferring_guards(find, spec, shape)


def flatten(mode: RecordingMode, x: Any, first: int, last: int) -> Any:
    """torch's definition calls its own `reshape` without the dispatcher."""
    if torch.is_inference_mode_enabled() and dispatcher.has_mode_above(mode):
        return None  # the user's mode gets the composite whole
    flat = apply("flatten.using_ints", contiguous(x.spec, x.spec.shape), first, last)
    return None if flat.ndim == x.spec.ndim else reshape(mode, x, list(map(to_torch, flat.shape)))


def _inverse_fft(forward: Any, mode: RecordingMode, x: Any, n: Any, dim: int, norm: str | None) -> Any:
    """Of a real signal, it is a conjugate view of the forward transform, and autograd guards views."""
    scaling = {"forward": "backward", "ortho": "ortho"}.get(norm or "", "forward")
    return None if x.dtype.is_complex else forward(x, n, dim, scaling).conj()


def dropout(mode: RecordingMode, x: Any, p: float, train: bool) -> Any:
    return aten.native_dropout.default(x, p, train)[0] if uses_fused_dropout(spec_of(x), p, train) else None


def batch_norm(mode: RecordingMode, x: Any, *rest: Any) -> Any:
    *tensors, training, momentum, eps, may_use_cudnn = rest
    if not (may_use_cudnn and uses_cudnn(*mode.to_specs([x, *tensors, training, eps], []))):
        return None
    packed = (
        torch.channels_last
        if x.dim() == 4 and spec_of(x).stride[1] == 1 and spec_of(x).shape[1] != 1
        else torch.contiguous_format
    )
    return aten.cudnn_batch_norm.default(
        aten.contiguous.default(x, memory_format=packed), *tensors, training, momentum, eps
    )[0]


def attention(
    mode: RecordingMode, query: Any, key: Any, value: Any, mask: Any, p: float, is_causal: bool, scale: Any, gqa: bool
) -> Any:
    specs = _with_grad(query, key, value, mask)
    if as_batch_of_one(*specs):
        mask = None if mask is None else mask[(None,) * (4 - mask.dim())]
        return attention(mode, query[None], key[None], value[None], mask, p, is_causal, scale, gqa).squeeze(0)
    choice = attention_backend, *specs, p, is_causal, gqa
    backend, guards = mode.memo.answer(mode.scope, (*choice, mode.scope.facts.version), mode.deferring_guards, *choice)
    is_training = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, 0.0, aten.new_full.default(query, [], float("-inf")))
    if backend == "math":
        running().note_math_attention(specs)
        if scale is None and not known(specs[0].shape[-1] > 0):
            scale = 1.0  # torch would divide by the root of the width, which C++ allows to be 0
        math = aten._scaled_dot_product_attention_math.default
        result = math(query, key, value, mask, p, is_causal, scale=scale, enable_gqa=gqa)[0]
    elif not specs[0].is_cuda:
        flash = aten._scaled_dot_product_flash_attention_for_cpu.default
        result = flash(query, key, value, p, is_causal, attn_mask=mask, scale=scale)[0]
    elif backend == "flash":
        width = query.shape[-1]
        padded = [aten.pad.default(x, [0, -width % 8]) if width % 8 else x for x in (query, key, value)]
        result = aten._scaled_dot_product_flash_attention.default(*padded, p, is_causal, scale=scale)[0]
        result = result[..., :width] if width % 8 else result
    elif backend == "cudnn":
        cudnn = find_op("_scaled_dot_product_cudnn_attention")
        result = cudnn(query, key, value, mask, is_training, p, is_causal, scale=scale)[0]
    else:
        bias = None if mask is None else _aligned(mask).expand(*query.shape[:3], key.shape[2])
        efficient = aten._scaled_dot_product_efficient_attention.default
        result = efficient(query, key, value, bias, is_training, p, is_causal, scale=scale)[0]
    mode.defer(result, guards)
    return result


def _with_grad(*tensors: Any) -> list[Any]:
    """A trace's specs leave `requires_grad` to autograd, but the choice of kernel asks for it."""
    return [None if x is None else with_grad(spec_of(x), x.requires_grad) for x in tensors]


def _choice(log: Log, *args: Any, **kwargs: Any) -> Any:
    given = dispatcher.with_defaults(_CHOICE, args, kwargs)
    if any(x is not None and type(x) is not SpecTensor for x in given[:4]):
        return NotImplemented
    log.run.scope.target = ambient_target()
    return apply("_fused_sdp_choice", *_with_grad(*given[:4]), *given[4:6], enable_gqa=given[7])


ANSWERS[id(_CHOICE)] = _choice


def _aligned(mask: Any) -> Any:
    """The efficient kernel reads rows that start at multiples of 8 elements."""
    if known(has_aligned_rows(spec_of(mask))):
        return mask
    length = mask.shape[-1]
    return aten.slice.Tensor(aten.pad.default(mask, [0, 8 - length % 8]), -1, 0, length)


# These read only the specs that tensors show, so they also serve a wrapper such as DTensor.
FOR_WRAPPERS = frozenset({"aten::dropout", "aten::batch_norm", "aten::scaled_dot_product_attention"})
KERNELS: dict[str, Callable[..., Any]] = {
    "aten::reshape": reshape,
    "aten::flatten.using_ints": flatten,
    "aten::fft_ifft": partial(_inverse_fft, aten.fft_fft.default),
    "aten::fft_ihfft": partial(_inverse_fft, aten.fft_rfft.default),
    "aten::dropout": dropout,
    "aten::batch_norm": batch_norm,
    "aten::scaled_dot_product_attention": attention,
    **recurrent.KERNELS,
}
