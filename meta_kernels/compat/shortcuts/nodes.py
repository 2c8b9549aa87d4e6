"""What a tracer writes on each node, worked out once for all the nodes that are alike."""

from __future__ import annotations

import functools
import sys
import traceback
from typing import Any

import sympy
import torch
from torch import _prims_common as prims
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.fx.passes.shape_prop import TensorMetadata
from torch.fx.proxy import TracerBase
from torch.utils._thunk import Thunk

from meta_kernels.compat.fake import FakeTensor
from meta_kernels.compat.patching import Patch
from meta_kernels.compat.shortcuts.arithmetic import answers_of

_aten = torch.ops.aten


def _tensor_metadata(theirs: Any) -> Any:
    """The memory format takes some twenty symbolic steps, whose guards stand after the first time."""

    def extract(tensor: Any, include_contiguity: bool = True) -> Any:
        env: Any = tensor.fake_mode.shape_env if type(tensor) is FakeTensor and tensor.layout is torch.strided else None
        table = answers_of(env) if env is not None and include_contiguity else None
        if table is None or tensor.is_quantized or tensor.is_nested:
            return theirs(tensor, include_contiguity)
        shape, stride = tensor.shape, tensor.stride()
        sizes = [*shape, *stride]
        for at, size in enumerate(sizes):
            if type(size) is not int:
                if type(node := size.node) is not SymNode or node._hint is None:
                    return theirs(tensor)
                sizes[at] = node._expr
        key = env._suppress_guards_tls(), *sizes
        if key not in table:
            table[key] = _memory_format(tensor) if _has_several(shape, env) else theirs(tensor).memory_format
        return TensorMetadata(shape, tensor.dtype, tensor.requires_grad, stride, table[key], False, {})

    return extract


def _has_several(shape: Any, env: Any) -> bool:
    """Whether torch would find `numel < 2` false with no guard. sympy takes milliseconds over that question."""
    lows = []
    for size in shape:
        if type(size) is not int:
            # Multiplying out a difference would lose its bound.
            terms = sympy.Add.make_args(size.node.expr)
            size = (
                0 if any(term.could_extract_minus_sign() for term in terms) else env.bound_sympy(size.node.expr).lower
            )
        lows.append(size)
    return min(lows, default=0) >= 1 and max(lows) >= 2


def _memory_format(tensor: Any) -> torch.memory_format | None:
    shape, stride = tensor.shape, tensor.stride()
    if _is_plainly_contiguous(shape, stride) or prims.check_contiguous_sizes_strides(shape, stride, false_if_dde=True):
        return torch.contiguous_format
    formats = (torch.channels_last, torch.channels_last_3d)
    return next((f for f in formats if prims.is_contiguous_for_memory_format_or_false(tensor, memory_format=f)), None)


def _is_plainly_contiguous(shape: Any, stride: Any) -> bool:
    """torch's questions, in its order, for as long as each stride is written as the product of the sizes after it."""
    expected = 1
    for size, step in zip(reversed(shape), reversed(stride), strict=True):
        if not guard_or_false(size == 1):
            if _formula(step) != expected:
                return False
            expected = expected * _formula(size)
    return True


def _formula(size: Any) -> Any:
    return size if type(size) is int else size.node.expr


def _create_node(theirs: Any) -> Any:
    """For a node's stack trace, torch reads the source line of every frame, and then keeps a few."""

    def create_node(tracer: Any, *args: Any, **kwargs: Any) -> Any:
        if not (tracer.record_stack_traces and tracer._record_forward_stack_traces_only):
            return theirs(tracer, *args, **kwargs)
        tracer.record_stack_traces = False
        try:
            node = theirs(tracer, *args, **kwargs)
        finally:
            tracer.record_stack_traces = True
        if not node.stack_trace and (text := _stack_trace(tracer)):
            node.stack_trace = text
        return node

    return create_node


def _stack_trace(tracer: Any) -> str:
    is_shown, texts, codes = vars(tracer).setdefault("_meta_kernels_frames", ({}, {}, []))
    frame: Any = sys._getframe(2)
    places = []
    while frame is not None:
        code = frame.f_code
        if (shown := is_shown.get(id(code))) is None:
            summary = traceback.FrameSummary(code.co_filename, None, code.co_name, line="")
            shown = is_shown[id(code)] = bool(tracer._filter_traceback_frames([summary]))
            codes.append(code)
        if shown:
            places.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    if (text := texts.get(key := tuple(places))) is None:
        stack = traceback.StackSummary.from_list([traceback.FrameSummary(*place) for place in reversed(places)])
        text = texts[key] = "".join(stack.format()).strip()
    return text  # type: ignore[no-any-return]


def _track_tensor(theirs: Any) -> Any:
    """torch enters a context for each size, though most have their proxies already."""

    def track_tensor(tensor: Any, proxy: Any, *, constant: Any, tracer: Any) -> None:
        slots = getattr(tracer.symnode_tracker, "sym_node_dict", None)
        if slots is None or type(tensor) is not FakeTensor or tensor.layout is not torch.strided:
            theirs(tensor, proxy, constant=constant, tracer=tracer)
            return
        if tensor._has_symbolic_sizes_strides:
            reads = [(n, _aten.sym_size.int, (proxy, at)) for at, n in enumerate(tensor.shape)]
            reads += [(n, _aten.sym_stride.int, (proxy, at)) for at, n in enumerate(tensor.stride())]
            _offer(tracer, slots, reads)
            # Counting multiplies the sizes, which need their proxies first.
            reads = [(tensor.numel(), _aten.sym_numel.default, (proxy,))]
            _offer(tracer, slots, [*reads, (tensor.storage_offset(), _aten.sym_storage_offset.default, (proxy,))])
        proxy_tensor.set_proxy_slot(tensor, tracer, proxy_tensor._ProxyTensor(proxy, constant))

    return track_tensor


def _offer(tracer: Any, slots: dict[Any, Any], reads: list[Any]) -> None:
    for size, op, args in reads:
        if type(size) is not int and size.node not in slots:
            proxy_tensor.set_proxy_slot(size, tracer, Thunk(functools.partial(_read, tracer, size, op, args)))


def _read(tracer: Any, size: Any, op: Any, args: Any) -> Any:
    return proxy_tensor.set_meta(tracer.create_proxy("call_function", op, args, {}), size)


CHANGES = [
    Patch(proxy_tensor, "_extract_tensor_metadata", _tensor_metadata),
    Patch(TracerBase, "create_node", _create_node),
    Patch(proxy_tensor, "track_tensor", _track_tensor),
]
