"""What a tracer writes on each node, worked out once for all the nodes that are alike."""

from __future__ import annotations

import functools
import sys
import traceback
from types import CodeType
from typing import Any

import torch
from torch.fx import graph_module
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.passes.shape_prop import TensorMetadata
from torch.fx.proxy import TracerBase

from meta_kernels.compat.fake import FakeTensor
from meta_kernels.compat.patching import Patch
from meta_kernels.compat.shortcuts.arithmetic import answers_of


def _tensor_metadata(theirs: Any) -> Any:
    """The memory format takes some twenty symbolic steps, whose guards stand after the first time."""

    def extract(tensor: Any, include_contiguity: bool = True) -> Any:
        env = tensor.fake_mode.shape_env if type(tensor) is FakeTensor and tensor.layout is torch.strided else None
        if env is None or not include_contiguity or tensor.is_quantized or tensor.is_nested or (table := answers_of(env)) is None:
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
            metadata = theirs(tensor)
            table[key] = metadata.memory_format
            return metadata
        return TensorMetadata(shape, tensor.dtype, tensor.requires_grad, stride, table[key], False, {})

    return extract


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


@functools.lru_cache(8)
def _compiled(source: str) -> CodeType:
    return compile(source, "<graph>", "exec", dont_inherit=True)


def _in_file(code: CodeType, file: str) -> CodeType:
    constants = tuple(_in_file(item, file) if type(item) is CodeType else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def _exec_with_source(source: str, namespace: dict[str, Any], co_fields: Any = None) -> None:
    """Each pass recompiles its module, though most leave the source as it was."""
    exec(_in_file(_compiled(source), graph_module._loader.cache(source, namespace, co_fields)), namespace)


CHANGES = [
    Patch(proxy_tensor, "_extract_tensor_metadata", _tensor_metadata),
    Patch(TracerBase, "create_node", _create_node),
    Patch(graph_module, "_exec_with_source", lambda _: _exec_with_source),
]
