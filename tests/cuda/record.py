"""Runs the rules' test calls on CUDA and writes their tables.

Usage: python -m tests.cuda.record {gpu,dry-run} [MODULE ...]     such as `test_matmul`

The first run is slow: torch compiles many elementwise kernels on first use, about a second each, and caches them.
"""

import random
import sys
from dataclasses import replace

import torch

from meta_kernels import TensorSpec
from meta_kernels.tensors.trees import map_tree
from tests.cuda import releases, tables
from tests.cuda.eager import cuda_verdicts
from tests.harness import catalogue, variations
from tests.harness.calls import T
from tests.harness.checks import vary
from tests.harness.eager import Refusal


def moved(x, device):
    if isinstance(x, torch.Tensor):
        return TensorSpec.from_tensor(x) if device == "cpu" else moved(TensorSpec.from_tensor(x), device)
    return TensorSpec(x.shape, x.dtype, device, x.stride, x.storage_offset, is_conj=x.is_conj, is_neg=x.is_neg)


def on_cuda(call):
    if not call.is_on_cpu:
        return call
    args, kwargs = map_tree(
        lambda v: torch.device("cuda:0") if isinstance(v, torch.device) else v, (call.args, call.kwargs)
    )
    return replace(call, args=args, kwargs=kwargs).with_tensors([moved(x, "cuda:0") for x in call.tensors])


def mixed(call):
    """The call with one tensor elsewhere, and whether a dry run that accepts it can be believed."""
    tensors = call.tensors
    for pick in range(min(len(tensors), 5) if len(tensors) > 1 else 0):
        x = tensors[pick]
        for odd in (moved(x, "cpu"), moved(x, "cuda:1"), T(dtype=x.dtype))[: 3 if "shape" in call.varies else 2]:
            # A dry run cannot see a kernel misuse a pointer to another device.
            is_read_as_number = odd == T(dtype=x.dtype) and torch.Tag.pointwise in call.op.tags
            yield call.with_tensors([odd if at == pick else y for at, y in enumerate(tensors)]), is_read_as_number


def record(calls, is_dry_run):
    calls = [on_cuda(call) for call in calls if "cuda" in call.varies and call.op is not None]
    rows = list(zip(calls, cuda_verdicts(calls, is_dry_run), strict=True))
    varied = []
    for call, verdict in rows:
        if isinstance(verdict, list):
            others = vary(call, random.Random(str(call)), 3)
            others += variations.forms(call, verdict[0]) if "form" in call.varies else []
            varied += [(other, True) for other in others] + list(mixed(call))
    found = cuda_verdicts([call for call, _ in varied], is_dry_run)
    for (call, is_believable), verdict in zip(varied, found, strict=True):
        if is_believable or isinstance(verdict, Refusal):
            rows.append((call, verdict))
    return list({str(call): (call, verdict) for call, verdict in rows if verdict is not None}.values())


def record_again(path, calls, is_dry_run):
    """On a later release: the earlier table's calls, and the variations of the calls that it lacks."""
    earlier = [row for row in zip(*tables.read(path, releases.MINOR - 1), strict=True) if row[0].op is not None]
    rows = []
    for (call, old), new in zip(earlier, cuda_verdicts([call for call, _ in earlier], is_dry_run), strict=True):
        is_on_one_device = len({x.device for x in call.tensors}) < 2  # see `mixed`
        if isinstance(new, Refusal) or (new and (is_on_one_device or not isinstance(old, Refusal))):
            rows.append((call, new))
    known = {call.name for call, _ in earlier}
    return rows + record([call for call in calls if call.name not in known], is_dry_run)


def main(source, *modules):
    torch.set_num_threads(1)
    for module in modules or catalogue.module_names():
        path, calls, is_dry_run = tables.path_for(module), catalogue.calls_of(module), source == "dry-run"
        rows = record_again(path, calls, is_dry_run) if releases.IS_LATER else record(calls, is_dry_run)
        tables.write(path, source, rows)
        print(f"{module}: {len(rows)} calls")


if __name__ == "__main__":
    if sys.argv[1:2] not in (["gpu"], ["dry-run"]):
        sys.exit(__doc__)
    main(*sys.argv[1:])
