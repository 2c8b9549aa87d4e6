"""Memory against a real H200's, with torch's MemTracker beside it, and the time that a 70B training step takes.

Usage: python -m tests.benchmarks.memory [REGEX]

MemTracker is timed on fake CUDA tensors where torch has CUDA, as under the dry run, and else on fake CPU tensors.
"""

import json
import re
import statistics
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import AutoModelForCausalLM, LlamaConfig

import meta_kernels
from symbolic import dims
from tests.benchmarks.sharded import LLAMA_70B
from tests.costs import workloads
from tests.costs.workloads import WORKLOADS

RECORDED = json.loads(Path(workloads.__file__).with_suffix(".json").read_text())
KINDS = ("requested", "allocated", "reserved")


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def ours(workload):
    report = meta_kernels.trace(workload, *workload.specs(), hints=workload.sizes[1])
    memory = report.memory()
    return memory, memory.peak, memory.at(workload.sizes[1])


def mem_tracker(workload):
    """Whether it gives an answer. It takes each step for the only one unless it is reset, and fails in `Module.to`."""
    workload = replace(workload, channels_last=False, device="cuda" if torch.cuda.is_available() else "cpu")
    tracker = MemTracker()

    def reset(*_):
        if not tracker._mod_tracker.parents - {"Global"}:
            tracker.reset_mod_stats()

    try:
        with register_module_forward_pre_hook(reset), FakeTensorMode(allow_non_fake_inputs=True), tracker:
            workload(*workload.tensors(workload.sizes[1]))
    except Exception:
        return False
    return True


def compare(workload, errors):
    recorded, middle = RECORDED[workload.name], workload.sizes[1]
    with torch.device("meta"):
        workload.build()  # imports its code
    (memory, *_), seconds = timed(lambda: ours(workload))
    has_answer, peers_seconds = timed(lambda: mem_tracker(workload))
    for row in recorded["peaks"]:
        usage = memory.at(row["sizes"])
        for kind in KINDS:
            errors[kind].append(abs(getattr(usage, kind) / row[kind] - 1))
        if row["sizes"] == middle and recorded.get("mem_tracker"):
            errors["MemTracker, allocated"].append(abs(recorded["mem_tracker"] / row["allocated"] - 1))
    if batch := recorded.get("largest_batch"):
        errors["largest batch"].append(abs(memory.largest("B", middle, batch["capacity"]) / batch["B"] - 1))
    ratio = f"{peers_seconds:5.1f} s, {peers_seconds / seconds:.1f} times ours" if has_answer else "no answer"
    print(f"{workload.name:24}{seconds:5.1f} s for all sizes; MemTracker for one: {ratio}", flush=True)


def large_step():
    """The model is built beforehand, as a user has it."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=80, dtype=torch.bfloat16, **LLAMA_70B))

    def step(tokens):
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for _ in range(2):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    tokens = meta_kernels.TensorSpec(dims("B S"), torch.int64, "cuda")
    report, tracing = timed(lambda: meta_kernels.trace(step, tokens, device="cuda"))
    (memory, peak), formula = timed(lambda: (found := report.memory(), found.peak))
    batch, search = timed(lambda: memory.largest("B", {"S": 2048}, capacity="1TB"))
    print(f"Llama 70B, two training steps: peak = {peak}; the largest batch of 2048 tokens in 1 TiB is {batch}")
    print(f"{tracing + formula + search:.1f} s: trace {tracing:.1f}, formula {formula:.1f}, search {search:.1f}")


def main(pattern=""):
    warnings.simplefilter("ignore")
    errors = {kind: [] for kind in (*KINDS, "largest batch", "MemTracker, allocated")}
    with meta_kernels.target("H200"):
        ours(WORKLOADS[0])  # the first trace imports Dynamo, as the peer's first step does
        mem_tracker(WORKLOADS[0])
        if re.search(pattern, "llama-70b"):
            large_step()
        for workload in WORKLOADS:
            if re.search(pattern, workload.name):
                compare(workload, errors)
    for kind, found in errors.items():
        if found:
            print(f"{kind:24}{len(found):3} errors: median {statistics.median(found):.2%}, worst {max(found):.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
