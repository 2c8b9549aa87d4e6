"""Each op of torch's OpInfo, forward and backward at large sizes: its peak by a trace, against the real allocator's.

Usage: python -m tests.benchmarks.scratch [--deterministic] [REGEX]     on a GPU, or under the dry run as an A100
"""

import itertools
import re
import sys
import warnings
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map

import meta_kernels
from meta_kernels import TensorSpec
from tests.cuda.jobs import run_jobs

SHARE, SMALL = 0.05, 64 << 10  # scratch matters above this share of the operands, and this many bytes
SAMPLES, ELEMENTS, MOST_OPS = 4, 1 << 18, 1000


def enlarged(sample, axes):
    """Sizes that were equal stay equal. `axes` are those that grow."""
    tensors = [x for x in tree_leaves(sample) if isinstance(x, torch.Tensor)]
    largest = max(tensors, key=torch.Tensor.numel)
    grown = {size for size in largest.shape[axes] if size > 1}
    factor = round((ELEMENTS / largest.numel()) ** (1 / max(sum(size in grown for size in largest.shape), 1)))

    def spec(x):
        if not isinstance(x, torch.Tensor):
            return x
        return TensorSpec([size * factor if size in grown else size for size in x.shape], x.dtype, "cuda")

    return tree_map(spec, sample)


def step(op, specs, has_backward):
    def made(x):
        if not isinstance(x, TensorSpec):
            return x
        return torch.zeros(
            x.shape, dtype=x.dtype, device="cuda", requires_grad=has_backward and x.dtype.is_floating_point
        )

    first, args, kwargs = tree_map(made, specs)
    results = [x for x in tree_leaves(op(first, *args, **kwargs)) if getattr(x, "requires_grad", False)]
    if results:
        torch.autograd.backward(results, [torch.empty_like(x) for x in results])


def real_peak(program):
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    program()
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before


def check(pattern, index):
    from torch.testing._internal.common_methods_invocations import op_db  # it starts CUDA, so only a fork may import it

    wanted = [x for x in op_db[index : index + 1] if re.search(pattern, x.name)]
    return next((shortfalls(x) for x in wanted if x.supports_dtype(torch.float32, "cuda")), ())


def shortfalls(info):
    """The calls that were compared, and a line for the worst of each direction that is too low without a warning."""
    samples = [(x.input, x.args, x.kwargs) for x in itertools.islice(info.sample_inputs("cpu", torch.float32), 60)]
    samples = [x for x in samples if any(isinstance(y, torch.Tensor) and y.numel() > 1 for y in tree_leaves(x))]
    count, worst = 0, {}
    for sample, has_backward in itertools.product(samples[:: -(-len(samples) // SAMPLES) or 1], (False, True)):
        for axes in (slice(None), slice(1)):
            try:
                program = partial(step, info.op, specs := enlarged(sample, axes), has_backward)
                real, memory = real_peak(program), meta_kernels.trace(program).memory()
                missing = real - memory.requested()
            except Exception:
                continue
            count += 1
            share = missing / sum(x.nbytes for x in tree_leaves(specs) if isinstance(x, TensorSpec))
            if missing > SMALL and share > SHARE and not memory.warnings:
                worst[has_backward] = max(worst.get(has_backward, (0, "")), (share, str(specs)[:150]))
            break
    name = f"{info.name} {info.variant_test_name}"
    lines = [f"{name} {'backward' * way}: {share:.2f} times {what}" for way, (share, what) in sorted(worst.items())]
    return [count, lines]


def main(*words):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms("--deterministic" in words, warn_only=True)
    pattern = next((word for word in words if not word.startswith("--")), "")
    rows = run_jobs(range(MOST_OPS), partial(check, pattern))
    found = [row for row in rows if row]
    print(*[line for _, lines in found for line in lines], sep="\n")
    calls, ops, low = sum(n for n, _ in found), sum(n > 0 for n, _ in found), sum(bool(lines) for _, lines in found)
    print(f"{calls} calls of {ops} of {len(found) + rows.count(None)} ops were compared; {low} ops are too low")


if __name__ == "__main__":
    main(*sys.argv[1:])
