"""Grows the recorded calls until the CUDA build refuses them, and records both sides of each limit.

Usage: tests/cuda/dry_run/run PYTHON -m tests.cuda.record_limits [SEED]

It needs the dry run, in which a large tensor costs no memory.
"""

import random
import re
import sys
from collections import defaultdict
from dataclasses import replace

import torch

from meta_kernels import ShapeError, TensorSpec
from meta_kernels.tensors.trees import leaves, map_tree
from meta_kernels.testing.calls import run
from tests.cuda import releases, tables
from tests.cuda.jobs import run_jobs
from tests.harness.calls import T, spec_of
from tests.harness.eager import Refusal

CALLS_PER_OP = 2
MOST_BYTES = 2**36
LADDER = (2**16 + 1, 2**20 + 1, 2**24 + 1, 2**27 + 1, 2**29 + 1, 2**31 + 1)
# The host loops over a size, or the limits are those of a library that the dry run stands in for, or values decide.
LEFT_OUT = re.compile(
    r"linalg_(?!cross|vector_norm|vecdot)|cholesky|lu_|solve|ormqr|geqrf|orgqr|svd|qr|inverse|det|fft|stft|unbind|split|"
    r"chunk|combinations|cartesian|matrix_(power|exp)|cudnn|_foreach|_fused_(ada|sgd)|cov|corrcoef|quantile|ctc|segment|"
    r"mode$|rnn|lstm|gru|sequence|nonzero|masked_(select|scatter)|_assert"
)
# The dry run alone takes cuDNN's older interface, which has 32-bit indices.
_ARTEFACT = re.compile(r"out of memory|dry run|allocate|vector::|bad_alloc|Conv_v7", re.I)


def resized(call, old, new, *, with_numbers):
    """Every size `old` becomes `new`; `with_numbers`, in lists of ints too."""

    def change(x):
        if isinstance(x, TensorSpec):
            order = sorted(range(x.ndim), key=lambda dim: -x.stride[dim])
            return T(*[new if n == old else n for n in x.shape], dtype=x.dtype, order=order, device=x.device)
        return new if with_numbers and type(x) is int and x == old else x

    args, kwargs = map_tree(change, (call.args, call.kwargs))
    return replace(call, args=args, kwargs=kwargs)


def verdict(call):
    if any(x.nbytes > MOST_BYTES for x in call.tensors):
        return None
    args, kwargs = call.bind(lambda x: torch.empty_strided(x.shape, x.stride, dtype=x.dtype, device=x.device))
    try:
        result = map_tree(spec_of, call.op(*args, **kwargs))
        torch.ones(1, device="cuda")  # a launch whose error went unchecked shows at the next one
    except Exception as error:
        message = str(error).partition("\n")[0]
        return None if _ARTEFACT.search(message) else Refusal("RuntimeError", message)
    return None if any(getattr(x, "nbytes", 0) > 4 * MOST_BYTES for x in leaves(result)) else [result]


def is_accepted(call):
    return isinstance(verdict(call), list)


def sizes_of(call):
    return sorted({n for x in call.tensors for n in x.shape if n > 1})


def is_answered(call):
    try:
        return bool(run(call, call.tensors))
    except ShapeError:
        return False


def edge(is_fine, low, high):
    """Two neighbours between them, of which only the first is fine."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_fine(middle) else (low, middle)
    return low, high


def climb(job):
    """The calls on either side of the first limit of one size, or else the largest call.

    Past a limit a 32-bit count may wrap round and be accepted, so the ladder gets a rung where the rules refuse.
    """
    call, old, with_numbers, is_alone = job
    if is_alone:  # so that the size can pass 2**31 by itself
        for other in set(sizes_of(call)) - {old}:
            smaller = resized(call, other, 1, with_numbers=False)
            call = smaller if is_accepted(smaller) and is_answered(smaller) else call

    def at(size):
        return resized(call, old, size, with_numbers=with_numbers)

    if not all(is_accepted(at(size)) and is_answered(at(size)) for size in (67, 68, 69)):
        return []
    sizes = [69]
    for size in LADDER:
        if is_last := not is_answered(at(size)):
            size = edge(lambda n: is_answered(at(n)), sizes[-1], size)[1]
        if isinstance(found := verdict(at(size)), Refusal):
            sizes += edge(lambda n: is_accepted(at(n)), sizes[-1], size)
            sizes = sizes[-2:]
        elif found is not None:
            sizes = [size]
        if is_last or isinstance(found, Refusal):
            break
    rows = [(at(size), verdict(at(size))) for size in sizes]
    torch.cuda.empty_cache()
    return [row for row in rows if row[1] is not None]


def is_growable(call):
    op = call.op
    if op is None or LEFT_OUT.search(call.name) or torch.Tag.pointwise in op.tags:
        return False
    is_plain = all(x.device == torch.device("cuda:0") and 0 not in x.shape for x in call.tensors)
    return is_plain and bool(call.tensors) and not any(argument.is_out for argument in op._schema.arguments)


def record(calls, seed, count=CALLS_PER_OP):
    """Of each op, calls that differ in rank, layout or options."""
    rng, by_op, jobs = random.Random(seed), defaultdict(dict), []
    rng.shuffle(calls := list(filter(is_growable, calls)))
    for call in calls:
        kind = map_tree(lambda x: (x.ndim, x.is_contiguous()) if isinstance(x, TensorSpec) else bool(x), call.args)
        by_op[call.name].setdefault(str(kind), call)
    for _, kinds in sorted(by_op.items()):
        for call in list(kinds.values())[:count]:
            numbers = [x for x in leaves((call.args, call.kwargs)) if type(x) is int]
            for old in rng.sample(sizes_of(call), min(len(sizes_of(call)), 4)):
                ways = (False, True)[: 1 + (old in numbers)]
                jobs += [(call, old, with_numbers, is_alone) for with_numbers in ways for is_alone in (False, True)]
    found = run_jobs(jobs, climb, patience=1)
    return list({str(call): (call, want) for rows in found for call, want in rows or ()}.values())


def accepted_calls():
    rows = [row for path in sorted(tables.FOLDER.glob("*.jsonl.gz")) for row in zip(*tables.read(path), strict=True)]
    return [call for call, want in rows if isinstance(want, list)]


def record_again():
    """On a later release: the calls of the earlier table."""
    calls = [call for call in tables.read(tables.LIMITS, releases.MINOR - 1)[0] if call.op is not None]
    found = run_jobs(calls, lambda call: (verdict(call), torch.cuda.empty_cache())[0], patience=2)
    return [(call, want) for call, want in zip(calls, found, strict=True) if want is not None]


def main(seed="0"):
    torch.set_num_threads(1)
    rows = record_again() if releases.IS_LATER else record(accepted_calls(), int(seed))
    tables.write(tables.LIMITS, "dry-run", rows)
    print(f"{len(rows)} calls, {sum(isinstance(want, Refusal) for _, want in rows)} refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
