"""Patches for the places where jagged nested tensors read their offsets, ask a GPU, or become strided ones."""

from __future__ import annotations

from contextvars import Context
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from meta_kernels.compat import jagged as compat
from meta_kernels.compat.features import Feature, switched_off
from meta_kernels.compat.graphs import without_modes
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.compat.tensors import without_torch_function
from meta_kernels.core.checks import require, require_equal
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec, contiguous_strides, make
from meta_kernels.core.target import ambient_target
from meta_kernels.device.composites import shape_only_autograd
from meta_kernels.device.session import Session
from meta_kernels.device.subclasses import SERVED_BY
from meta_kernels.device.threads import off_device, on_device
from meta_kernels.rules.attention.choice import can_use
from meta_kernels.tensors.sizes import SizeNode
from meta_kernels.tensors.tensor import wrap
from symbolic import Undecided, from_symint

_KERNELS = ("flash", "efficient", "cudnn")


def _changes() -> list[Change]:
    sites = compat.sites()
    return [
        Patch(*sites["dummy"], on_device(_dummy)),
        Patch(*sites["extreme length"], on_device(_extreme_length)),
        Patch(*sites["attention"], on_device(_attention)),
        Patch(*sites["backend"], on_device(_backend)),
        Patch(*sites["has no empty row"], on_device(_has_no_empty_row)),
        *[Patch(*sites[f"can use {name}"], on_device(partial(_can_use, name))) for name in _KERNELS],
        Patch(*sites["multiply"], on_device(_multiply)),
        Patch(*sites["value"], lambda missing: property(_no_value), adds=True),
    ]


def _multiply(session: Session, original: Any, node: Any, other: Any) -> Any:
    return compat.multiple(node, torch.SymInt(other)) if isinstance(other, SizeNode) else original(node, other)


def _no_value(node: Any) -> Any:
    """Our own sizes ask this of the other operand."""
    raise UnsupportedOp("the ragged size of a jagged tensor is no number, so it cannot meet a symbolic size")


def _dummy(session: Session, original: Any) -> Any:
    """torch keeps this tensor for the life of the process, so it must be a real one."""
    with without_torch_function(), without_modes():
        real = off_device(lambda: Context().run(original))
    return session.to_spec_tensor(real)


def _extreme_length(session: Session, original: Any, extreme: Any, lengths: torch.Tensor) -> Any:
    length = extreme(lengths).item()
    torch._check(length >= 0)
    return length


def _has_no_empty_row(session: Session, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> bool:
    """The fused kernels take no empty sequence."""
    try:
        return original(tensor, *args, **kwargs)  # type: ignore[no-any-return]
    except Undecided:
        session.scope.assume("no sequence of the jagged tensor is empty")
        return True


def _can_use(name: Any, session: Session, original: Any, call: Any, debug: bool = False) -> bool:
    """As for one dense sequence that holds all the rows."""
    operands = call.query, call.key, call.value
    if not call.query.is_cuda or any(x.dim() != 4 for x in operands):
        return False
    session.scope.target = ambient_target()
    dense = []
    for x in operands:
        shape = (1, *map(from_symint, (x.shape[1], compat.total_rows(call.query), x.shape[3])))
        dense.append(TensorSpec(shape, x.dtype, x.device, requires_grad=x.requires_grad))
    return bool(can_use(name, dense[0], dense[1], dense[2], call.dropout, call.is_causal, call.enable_gqa))


class _TakesMath(Exception):
    """Holds the query, key and value, once torch has cast and checked them."""


def _backend(session: Session, original: Any, query: Any, key: Any, value: Any, *options: Any) -> Any:
    if (backend := original(query, key, value, *options)) == SDPBackend.MATH:
        raise _TakesMath(query, key, value)
    return backend


def _attention(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except _TakesMath as route:
        query, key, value = (x.transpose(1, 2) for x in route.args)
    # torch would split the rows by the values of the offsets.
    require(query.dim() == key.dim() == value.dim() == 4, "a jagged query, key and value must have 4 dimensions")
    for x in (key, value):
        require_equal(from_symint(x.shape[0]), from_symint(query.shape[0]), "the batch sizes")
    q, k, v = operands = [x.values() for x in (query, key, value)]
    require_equal(q.spec.shape[2], k.spec.shape[2], "the head sizes of the query and the key")
    require_equal(k.spec.shape[0], v.spec.shape[0], "the numbers of rows in the key and the value")
    for x in (k, v):
        require_equal(x.spec.shape[1], q.spec.shape[1], "the numbers of heads")
    require(q.dtype.is_floating_point, "attention takes floating point tensors, but got {}", q.dtype)

    def attend() -> Any:
        shape = (*q.spec.shape[:2], v.spec.shape[2])
        result = wrap(make(shape, contiguous_strides(shape), q.dtype, q.device))
        session.log.add_opaque("aten._scaled_dot_product_attention_math", result.spec, operands, [result])
        return result

    result = shape_only_autograd.differentiable(attend, operands, lambda x: x.new_empty(x.shape))
    return compat.like(query, result).transpose(1, 2)


FEATURE = Feature("A jagged nested tensor", _changes, compat.test, switched_off)
SERVED_BY["torch.nested"] = FEATURE
