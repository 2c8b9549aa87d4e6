"""A node's `tensor_meta`, worked out once for all the tensors that are laid out alike."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import sympy
import torch
from torch import _prims_common as prims
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.passes.shape_prop import TensorMetadata

from meta_kernels.compat import fake
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.compat.shortcuts.arithmetic import answers_of, forget_answers
from meta_kernels.compat.shortcuts.trial import changes_nothing


def _tensor_metadata(theirs: Any) -> Any:
    """The memory format takes some twenty symbolic steps, whose guards stand after the first time."""

    def extract(tensor: Any, include_contiguity: bool = True) -> Any:
        state = fake.state_of(tensor)
        env: Any = state.fake_mode.shape_env if state is not None and tensor.layout is torch.strided else None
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
    several: Any = SimpleNamespace(shape=tensor.shape, stride=tensor.stride, numel=lambda: 2)
    if prims.is_contiguous(several, false_if_dde=True):
        return torch.contiguous_format
    formats = (torch.channels_last, torch.channels_last_3d)
    return next((f for f in formats if prims.is_contiguous_for_memory_format_or_false(tensor, memory_format=f)), None)


def self_test() -> bool:
    def work(tracer: Any, n: Any) -> Any:
        mode, cpu = fake.FakeTensorMode(shape_env=n.node.shape_env), torch.device("cpu")
        layouts = [([n, 2], [2, 1]), ([2, n], [1, 2]), ([n, 2, 2, 2], [8, 1, 4, 2]), ([n, 2], [2, 1])]
        tensors = [fake.new_tensor(mode, cpu, torch.int8, shape, stride, 0, 8 * n) for shape, stride in layouts]
        return list(map(vars(proxy_tensor)["_extract_tensor_metadata"], tensors))

    return changes_nothing(CHANGES, work)


CHANGES: list[Change] = [
    lambda rollback: rollback.add(forget_answers),
    Patch(proxy_tensor, "_extract_tensor_metadata", _tensor_metadata),
]
