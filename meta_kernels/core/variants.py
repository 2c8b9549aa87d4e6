"""Finds the functional op behind an in-place, `out=` or `_copy` overload, and derives the overload's rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from meta_kernels.compat.ops import is_dispatched, schema_of
from meta_kernels.core.checks import fail
from meta_kernels.core.layout import contiguous
from meta_kernels.core.registry import Out
from meta_kernels.core.schema import Signature
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.writing import write_in_place, write_out

Answer = Callable[[list[Any]], Any]

_OPTIONS = {"dtype", "layout", "device", "pin_memory"}  # a factory's `out` stands in for these


def functional_form(op: Any) -> Any:
    """The overload that `op` is a variant of, or None."""
    name = schema_of(op).name.partition("::")[2]
    inputs = [a for a in schema_of(op).arguments if not a.is_out]
    is_out = len(inputs) < len(schema_of(op).arguments)
    if is_out:
        packets = [name, f"{name}_functional"]
    elif name.startswith("__i") and name.endswith("__"):
        packets = [f"__{name[3:]}"]
    elif name.endswith("_") and not name.endswith("__"):
        packets = [name[:-1], f"{name}functional"]
    elif torch.Tag.view_copy in op.tags:
        packets = [name.removesuffix("_copy")]
    else:
        return None
    candidates = [other for other in _overloads(op.namespace, packets) if other is not op]
    for ignored in (set(), _OPTIONS) if is_out else (set(),):
        for other in candidates:
            if _kinds(schema_of(other).arguments, ignored) == _kinds(inputs, ignored):
                return other
    return None


def derive(op: Any, signature: Signature, base: Signature, answer: Answer, policy: Out) -> Answer:
    """`answer` is the functional form's, and like the result it takes bound arguments."""
    if signature.outs:
        is_generated = torch.Tag.generated in op.tags  # it runs the functional form, and copies
        return _out_form(signature, base, answer, Out("same", "contiguous") if is_generated else policy)
    if torch.Tag.view_copy in op.tags:
        return lambda values: _each(contiguous, answer(values))
    if torch.Tag.inplace_view in op.tags:
        return answer

    def in_place(values: list[Any]) -> Any:
        self, result = values[0], answer(values)
        if type(self) is TensorSpec:
            write_in_place(self, result, policy)
        else:
            for member, part in zip(self, result, strict=True):
                write_in_place(member, part, policy)
        return self if signature.returns else None

    return in_place


def _out_form(signature: Signature, base: Signature, answer: Answer, policy: Out) -> Answer:
    def out_form(values: list[Any]) -> Any:
        given = dict(zip(signature.names, values, strict=True))
        outs = [values[at] for at in signature.outs]
        if isinstance(outs[0], TensorSpec):
            given = {"dtype": outs[0].dtype, "device": outs[0].device, **given}
            if policy.sets_dtype and given["dtype"] is None:
                given["dtype"] = outs[0].dtype
        results = answer([given.get(name) for name in base.names])
        results = results if base.returns > 1 else (results,)
        written = [_written(out, result, policy) for out, result in zip(outs, results, strict=False)]
        return None if not signature.returns else written[0] if len(written) == 1 else tuple(written)

    return out_form


def _written(out: Any, result: Any, policy: Out) -> Any:
    if result is None:
        return out
    if isinstance(out, TensorSpec):
        return write_out(out, result, policy)
    if len(out) != len(result):
        fail("there are {} results, but out has {} tensors", len(result), len(out))
    return [write_out(member, part, policy) for member, part in zip(out, result, strict=True)]


def _each(convert: Callable[[TensorSpec], TensorSpec], result: Any) -> Any:
    return convert(result) if isinstance(result, TensorSpec) else list(map(convert, result))


def _overloads(namespace: str, packets: list[str]) -> Iterator[Any]:
    for name in packets:
        if (packet := getattr(getattr(torch.ops, namespace), name, None)) is not None:
            for overload in packet.overloads():
                other = getattr(packet, overload)
                if is_dispatched(other.name()) and not any(a.is_out for a in schema_of(other).arguments):
                    yield other


def _kinds(arguments: list[Any], ignored: set[str]) -> list[str]:
    return [str(a.type) for a in arguments if a.name not in ignored]
