"""Seeded variations of a call: other layouts, dtypes, shapes, arguments and forms."""

from dataclasses import replace
from functools import cache

import torch

from meta_kernels import TensorSpec
from meta_kernels.core.ordering import dense_strides
from meta_kernels.core.variants import functional_form
from meta_kernels.report.trees import leaves, map_tree
from tests.harness.calls import Call, T, bf16, boolean, c64, c128, f16, f32, f64, i8, i16, i32, i64, spec_of, u8

DTYPES = (boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64, c64, c128)
_ENUMS = {"reduction", "mode", "interpolation_mode", "padding_mode", "normalization"}


def order_of(x):
    return tuple(sorted(range(x.ndim), key=lambda dim: -x.stride[dim]))


def layouts(call, rng, count):
    def relaid(x):
        if not isinstance(x, TensorSpec) or rng.random() < 0.25:
            return x
        is_channels_last = x.ndim in (4, 5) and rng.random() < 0.5
        order = (0, *range(2, x.ndim), 1) if is_channels_last else tuple(rng.sample(range(x.ndim), x.ndim))
        step, offset = (2, 3) if rng.random() < 0.3 else (1, 0)
        return TensorSpec(x.shape, x.dtype, x.device, [step * s for s in dense_strides(x.shape, order)], offset)

    return [call.with_tensors(map(relaid, call.tensors)) for _ in range(count)]


def dtypes(call, rng, count):
    def cast(x, dtype):
        return (
            TensorSpec(x.shape, dtype, x.device, x.stride, x.storage_offset)
            if isinstance(x, TensorSpec)
            else x.to(dtype)
        )

    tensors = call.tensors
    if any(0 in x.shape for x in tensors):  # many kernels return before they look at an empty tensor's dtype
        return []
    varied = [[cast(x, dtype) if x.dtype == tensors[0].dtype else x for x in tensors] for dtype in DTYPES]
    for _ in range(count if len(tensors) > 1 else 0):
        pick, dtype = rng.randrange(len(tensors)), rng.choice(DTYPES)
        varied.append(
            [cast(x, dtype) if at == pick and isinstance(x, TensorSpec) else x for at, x in enumerate(tensors)]
        )
    return list(map(call.with_tensors, varied))


def shapes(call, rng, count):
    def reshaped(x):
        shape = list(x.shape)
        at = rng.randrange(len(shape) + 1)
        old = shape[at : at + 1]
        shape[at : at + 1] = rng.choice([[], [0], [1], [sum(old) + 1], [sum(old) + 2], [2, *old]])
        return T(*shape, dtype=x.dtype, device=x.device)

    tensors = call.tensors
    picks = [rng.randrange(len(tensors)) for _ in range(count)]
    return [
        call.with_tensors([reshaped(x) if at == pick else x for at, x in enumerate(tensors)])
        for pick in picks
        if isinstance(tensors[pick], TensorSpec)
    ]


def arguments(call, rng, count):
    def nudged(value):
        if isinstance(value, list) and value:
            at = rng.randrange(len(value))
            return [*value[:at], nudged(value[at]), *value[at + 1 :]]
        if isinstance(value, bool):
            return not value
        return rng.choice([value + 1, value - 1, 0, -1, 7]) if isinstance(value, int) and abs(value) < 999 else value

    named = list(zip((a.name for a in call.op._schema.arguments), call.args, strict=False))
    return [
        replace(call, args=tuple(nudged(v) if name not in _ENUMS and rng.random() < 0.4 else v for name, v in named))
        for _ in range(count)
    ]


def forms(call, result):
    """The call's in-place, `_copy` and `out=` forms. An `out` is empty, of the right shape, or of another dtype."""
    found = []
    for op in variants_of(call.op):
        name = op.name()
        names = [a.name for a in op._schema.arguments]
        kwargs = {key: value for key, value in call.kwargs.items() if key in names}
        outs = [a.name for a in op._schema.arguments if a.is_out]
        results = result if len(call.op._schema.returns) > 1 else [result]
        if not outs:
            found.append(Call(name, call.args, kwargs))
        elif all(isinstance(leaf, TensorSpec) for leaf in leaves(list(results[: len(outs)]))):
            for make in (
                lambda x: T(0, dtype=x.dtype, device=x.device),
                lambda x: T(*x.shape, dtype=x.dtype, device=x.device, order=range(x.ndim)[::-1]),
                lambda x: T(*x.shape, dtype=f64 if x.dtype == f32 else x.dtype, device=x.device),
                lambda x: T(*x.shape, dtype=i32 if x.dtype == f32 else x.dtype, device=x.device),
            ):
                found.append(Call(name, call.args, kwargs | dict(zip(outs, map_tree(make, results), strict=False))))
    return found


def resized(call):
    """Names for the call's sizes above 1, the call in those symbols, and (sizes, call) at other values."""
    from symbolic import Dim

    specs = [x for x in call.tensors if isinstance(x, TensorSpec)]
    fixed = {n for x in call.tensors if not isinstance(x, TensorSpec) for n in x.shape}
    sizes = sorted({n for x in specs for n in x.shape if n > 1} - fixed)

    def at(move):
        return call.with_tensors(
            T(*(move.get(n, n) for n in x.shape), dtype=x.dtype, order=order_of(x)) if isinstance(x, TensorSpec) else x
            for x in call.tensors
        )

    same = {n: n for n in sizes}
    moves = [same, {n: 2 * n for n in sizes}, dict.fromkeys(sizes, 1)]
    moves += [same | {n: value} for n in sizes[:5] for value in (1, n + 1, 2 * n + 3)]
    symbolic = at({n: Dim(f"n{n}") for n in sizes})
    return list(map(spec_of, symbolic.tensors)), [({f"n{n}": v for n, v in move.items()}, at(move)) for move in moves]


def variants_of(op):
    base = op._schema.name.partition("::")[2].removesuffix("_functional")
    names = [base, f"{base}_", f"{base}_copy", f"__i{base[2:]}"]
    related = [other for name in names for other in _overloads(op.namespace, name)]
    direct = [other for other in related if functional_form(other) is op]
    return direct + [other for other in related if functional_form(other) in direct]


@cache
def _overloads(namespace, name):
    packet = getattr(getattr(torch.ops, namespace), name, None)
    found = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [op for op in found if torch._C._dispatch_has_kernel(op.name())]
