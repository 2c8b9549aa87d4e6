"""One rank's peak memory for a 70B Llama under FSDP2 and tensor parallelism, and the time that it takes to find.

Usage: python -m tests.benchmarks.sharded [--ranks N] [--tensor-parallel N] [--layers N]
"""

import argparse
import time
from collections import Counter

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import meta_kernels
from meta_kernels.distributed import fake_world, shard
from symbolic import dims, evaluate

LLAMA_70B = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "use_cache": False,
}
SIZES = {"B": 2, "S": 2048}
GIB = 2**30


def training(layers, tensor_parallel):
    def step(tokens):
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=layers, **LLAMA_70B))
        shard(model, "fsdp+tp", device="cuda", tensor_parallel=tensor_parallel, param_dtype=torch.bfloat16)
        optimizer = torch.optim.AdamW(model.parameters())
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return loss

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--tensor-parallel", type=int, default=8)
    parser.add_argument("--layers", type=int, default=80)
    options = parser.parse_args()
    tokens = meta_kernels.TensorSpec(dims("B S"), torch.int64, "cuda")
    start = time.process_time()
    with fake_world(options.ranks), meta_kernels.target("H100"):
        report = meta_kernels.trace(training(options.layers, options.tensor_parallel), tokens, hints=SIZES)
        traced = time.process_time()
        memory = report.memory()
        peak, usage = memory.peak, memory.at(SIZES)
    end = time.process_time()
    print(f"peak: {peak}")
    print(f"at {SIZES}: {usage.allocated / GIB:.1f} GiB allocated, {usage.reserved / GIB:.1f} GiB reserved")
    print("guards:", ", ".join(map(str, report.guards)))
    totals = Counter()
    for each in report.collectives:
        totals[each.kind, each.ranks] += evaluate(each.nbytes, SIZES)
    for (kind, ranks), nbytes in totals.items():
        print(f"{kind} over {ranks} ranks: {nbytes / GIB:.1f} GiB")
    print(f"{end - start:.1f} s of CPU time, of which {traced - start:.1f} s to trace {len(report.steps)} steps")


if __name__ == "__main__":
    main()
