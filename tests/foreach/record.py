"""Counts the kernels that CUDA launches for each group of many calls, and writes the table that checks `fast`.

Usage: python -m tests.foreach.record     with a CUDA build of torch, on a stand-in runtime that counts launches
"""

import ctypes
import math
from itertools import product
from pathlib import Path

import torch

from meta_kernels import TensorSpec
from meta_kernels.core.registry import find_op
from meta_kernels.rules.foreach.base import LIST_OPS
from meta_kernels.rules.foreach.updates import OnClones
from tests.cuda import tables
from tests.harness import T, boolean, c64, call, f16, f32, f64, i32
from tests.harness.eager import materialise

TABLE = Path(__file__).with_name("launches.jsonl.gz")
LENGTH = 6  # more than any fast route launches, and few enough for one launch to hold
STRIDES = {"plain": (3, 3, 1), "odd": (3, 77, 1), "transposed": (1, 2, 2), "gaps": (6, 6, 2)}
_OPTIONS = {"float": 0.5, "bool": True}


def member(dtype, layout="plain", device="cuda:0"):
    if layout in STRIDES:
        return TensorSpec((2, 1, 3), dtype, device, STRIDES[layout])
    return T(*{"row": (3,), "0-dim": ()}[layout], dtype=dtype, device=device)


def choices(name, kind, dtype):
    """Values for an argument that is not a list of tensors."""
    if kind == "number":
        return [0, 1, 2.0, 3, math.inf] if name == "ord" else [2, 0.5, True, 1j]
    if kind == "List[number]":
        return [[2] * LENGTH, [2] * (LENGTH - 1) + [0.5], [1 + 0j] * LENGTH]
    if name == "scalars":
        return [T(LENGTH), T(LENGTH, dtype=c64)]
    if kind == "Tensor":
        return [T(dtype=dtype if name == "other" else f32, device="cuda"), T(dtype=f64, device="cuda"), T()]
    return [None, torch.contiguous_format] if name == "memory_format" else [_OPTIONS.get(kind)]


def arguments_of(op):
    """For each dtype, a plain call and each change to one of its arguments."""
    for dtype in (f32, f16, i32, boolean, c64):
        options = []
        for name, kind in zip(op.signature.names, op.signature.types, strict=True):
            if name == "state_steps":
                options.append([[T(device="cuda")] * LENGTH])
            elif name in op.lists:
                layouts = [*STRIDES, "row", "0-dim"] if dtype is f32 else ["plain"]
                options.append([[x] * LENGTH for x in (*(member(dtype, how) for how in layouts), member(f64))])
            else:
                options.append(choices(name, kind, dtype))
        plain = [values[0] for values in options]
        yield plain
        for at, values in enumerate(options):
            yield from ([*plain[:at], value, *plain[at + 1 :]] for value in values[1:])
        yield [
            [member(dtype, "transposed")] * LENGTH if value == [member(dtype)] * LENGTH else value for value in plain
        ]


def calls():
    for name, op in LIST_OPS.items():
        # These clone first, or call cuBLAS, so their counts say nothing of the route.
        if find_op(name) and not isinstance(op, OnClones) and op.name not in ("_foreach_zero", "_foreach_mm"):
            for values in arguments_of(op):
                args, kwargs = op.signature.unbind(values)
                yield call(name, *args, **kwargs)
    mixed = [member(dtype, device=device) for device, dtype in product(("cuda:0", "cpu", "cuda:1"), (f32, i32))]
    one_with_gaps = [*mixed * LENGTH, member(f32, "gaps", "cuda:1")]
    for members in (mixed * LENGTH, one_with_gaps):
        yield call("_foreach_neg", members)
        yield call("_foreach_div.List", members, members)
        yield call("_foreach_mul.Tensor", members, T(dtype=f64))


def launches(whole):
    """The count for each device and dtype of the first list, or None if eager refuses one of them."""
    count = ctypes.CDLL(None).dry_run_launches
    keys = [(x.device, x.dtype) for x in next(value for value in whole.args if isinstance(value, list))]
    args, kwargs = whole.bind(materialise)
    counts = []
    for key in dict.fromkeys(keys):
        part = [[x for x, k in zip(v, keys, strict=True) if k == key] if isinstance(v, list) else v for v in args]
        before = count()
        try:
            whole.op(*part, **kwargs)
        except (RuntimeError, TypeError, ValueError):
            return None
        counts.append(count() - before)
    return counts


if __name__ == "__main__":
    rows = [(whole, [counts]) for whole in {str(c): c for c in calls()}.values() if (counts := launches(whole))]
    tables.write(TABLE, "dry-run", rows)
    print(f"{len(rows)} calls")
