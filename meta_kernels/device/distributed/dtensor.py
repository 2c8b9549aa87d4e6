"""What DTensor needs to shard calls whose sizes are symbolic. It runs its own code for everything else."""

from __future__ import annotations

import contextlib
import itertools
import traceback
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch

from meta_kernels.compat import distributed as compat
from meta_kernels.compat.features import Feature, switched_off
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.operators import operator_for
from meta_kernels.core.scope import depends_on_values
from meta_kernels.core.spec import TensorSpec, as_device, make
from meta_kernels.device.distributed.costs import Cost, cheapest
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import is_called_from, is_ours
from meta_kernels.device.subclasses import SERVED_BY
from meta_kernels.device.threads import on_device
from meta_kernels.tensors.sizes import SizeNode, to_torch
from symbolic import Cond, from_symint

_numbers = itertools.count()
_number_of: WeakKeyDictionary[Session, int] = WeakKeyDictionary()


def _changes() -> list[Change]:
    replacements: dict[str, Callable[..., Any]] = {
        "global result": _global_result,
        "cached global result": _global_result,
        "sharding": _sharding,
        "cheapest": _cheapest,
        "bytes": _bytes,
        "sort key": lambda session, original, cost: cost if type(cost) is Cost else original(cost),
        "first offset": _first_offset,
        "new generator": lambda session, *_, **__: session.rollback.add(compat.forget_generator),
        "generator's region": lambda *_, **__: contextlib.nullcontext(),
        "hint disproves": _hint_disproves,
        "static truth": _static_truth,
    }
    sites = compat.dtensor_sites()
    # Not every release of torch has each of these functions.
    return [
        *[Patch(*sites[name], on_device(new)) for name, new in replacements.items() if hasattr(*sites[name])],
        Patch(*sites["moves generator"], lambda flag: property(on_device(_never)(flag.fget), flag.fset)),
        Patch(torch.SymInt, "__hash__", on_device(_hash)),
        Patch(torch.SymFloat, "__hash__", on_device(_hash)),
    ]


def _never(*args: Any) -> bool:
    """DTensor moves a GPU's generator to each shard's place, which changes only values."""
    return False


def _first_offset(session: Session, original: Any, offsets: torch.Tensor) -> Any:
    """Where a shard starts. DTensor reads it from a range with `int`, which no symbolic offset would survive."""
    return offsets[0].item()


def _hash(session: Session, original: Any, size: Any) -> Any:
    """DTensor's caches outlive a trace, and a hit records no guard, so a size hashes differently in each trace."""
    if isinstance(size.node, SizeNode) and is_called_from(compat.DTENSOR):
        return hash((size.node.value if size.node.is_int() else id(size), _number(session)))
    return original(size)


def _hint_disproves(session: Session, original: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
    return not isinstance(node, SizeNode) and original(node, *args, **kwargs)


def _static_truth(session: Session, original: Any, flag: torch.SymBool) -> Any:
    """In eager every size is static, so `statically_known_true` is a branch like any other."""
    if not isinstance(flag.node, SizeNode):
        return original(flag)
    if isinstance(condition := flag.node.value, Cond) and depends_on_values(condition):
        return session.scope.facts.decide(condition)
    return bool(flag)


def _number(session: Session) -> int:
    """One that no other trace has. From the first call on, DTensor's caches are emptied when the trace ends."""
    if session not in _number_of:
        _number_of[session] = next(_numbers)
        session.rollback.add(compat.forget_shardings)
    return _number_of[session]


def _sharding(
    session: Session, original: Any, dispatcher: Any, op: Any, args: Any, kwargs: Any, call: Any, *rest: Any
) -> Any:
    def shard(call: Any) -> Any:
        return original(dispatcher, op, args, kwargs, call, *rest)

    try:
        # DTensor takes quadratic time over an optimizer's lists, and most of a large model's parameters are alike.
        return compat.shard_distinct_members(call, shard) or shard(call)
    except RuntimeError as error:  # DTensor wraps every error, which would make one of ours look like eager's
        cause = error.__cause__
        if isinstance(cause, AttributeError) and isinstance(cause.obj, SizeNode):
            raise UnsupportedOp(f"DTensor cannot shard {op} at symbolic sizes") from cause
        if cause is None or not is_ours(traceback.extract_tb(cause.__traceback__)[-1].filename):
            raise
    try:
        raise cause
    finally:
        del cause  # or its traceback is a cycle, which keeps the program's tensors


def _global_result(session: Session, original: Any, propagator: Any, schema: Any) -> Any:
    """The op's result on the whole tensors, which DTensor would ask of FakeTensor."""
    _number(session)
    operator = operator_for(schema.op)
    if operator.name == "aten.equal":
        return None
    args, kwargs = compat.global_arguments(schema, _whole)
    known = len(session.scope.unknowns)
    *_, result, guards = session.mode.answer(operator, args, kwargs, [])
    if len(session.scope.unknowns) > known:
        raise UnsupportedOp(f"DTensor cannot shard {operator.name}, whose result depends on values")
    for guard in sorted(guards, key=str):
        session.scope.confirm(guard)
    return type(result)(map(_metadata, result)) if isinstance(result, (list, tuple)) else _metadata(result)


def _whole(metadata: Any, device: str) -> TensorSpec:
    shape, stride = tuple(map(from_symint, metadata.shape)), tuple(map(from_symint, metadata.stride))
    return make(shape, stride, metadata.dtype, as_device(device))


def _metadata(spec: Any) -> Any:
    if not isinstance(spec, TensorSpec):
        return None
    return compat.tensor_meta(list(map(to_torch, spec.shape)), map(to_torch, spec.stride), spec.dtype)


def _bytes(session: Session, original: Any, spec: Any) -> Any:
    size = original(spec)
    return size if type(size) is int else Cost.of(from_symint(size), session.scope)


def _cheapest(session: Session, original: Any, costs: list[Any], *args: Any, **kwargs: Any) -> Any:
    return cheapest(costs) if Cost in map(type, costs) else original(costs, *args, **kwargs)


FEATURE = SERVED_BY[compat.DTENSOR] = Feature("DTensor", _changes, compat.test_dtensor, switched_off)
