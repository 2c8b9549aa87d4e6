"""Long work: a training step of a 70B Llama, 500 tokens of an 8B, 300 layers' memory, and 100,000 nodes."""

import gc
import itertools
import math
import resource
import time
import tracemalloc

import torch
import transformers
from torch import nn

from meta_kernels import TensorSpec, propagate, trace, typical_values
from symbolic import Dim, dims
from tests.benchmarks._peers import cpu_seconds
from tests.costs.workloads import LLAMA_8B

aten = torch.ops.aten
B, S = dims("B S")
RUNS = itertools.count()
LLAMA_70B = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "use_cache": False,
}


def chain(nodes, is_repetitive):
    """If not repetitive, every call has a shape of its own, so that the memo never answers."""
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    for _ in range(nodes // 4):
        x = graph.call_function(aten.constant_pad_nd.default, (x, [0, 0 if is_repetitive else 1]))
        y = graph.call_function(aten.transpose.int, (x, 0, 1))
        y = graph.call_function(aten.add.Tensor, (y, y))
        x = graph.call_function(aten.transpose.int, (y, 0, 1))
    graph.output(x)
    return graph


def run(graph):
    return propagate(graph, TensorSpec((B, Dim(f"n{next(RUNS)}"), 8)))  # no cache has met this dimension


def least_seconds(graphs):
    """Of five rounds, in turns, since a shared machine's speed drifts."""
    rounds = [[cpu_seconds(run, graph) for graph in graphs] for _ in range(5)]
    return map(min, zip(*rounds, strict=True))


def peak_memory(graph):
    gc.collect()
    tracemalloc.start()
    run(graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def training_step(ids):
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA_70B))
    optimizer = torch.optim.AdamW(model.parameters())
    loss = model(ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    return loss, sum(math.prod(parameter.shape) for parameter in model.parameters())


def generate(ids):
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA_8B | {"use_cache": True}))
    return model.eval().generate(ids, max_new_tokens=500, min_new_tokens=500, do_sample=False, pad_token_id=0)


def time_generation():
    with typical_values():
        seconds = cpu_seconds(lambda: trace(generate, TensorSpec((1, 16), torch.int64, "cuda")))
    print(f"generate, 500 tokens of an 8B: {seconds:.1f} s")


def time_memory(layers):
    with torch.device("meta"):
        model = nn.Sequential(*[nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(layers)])
    start = time.process_time()
    report = trace(lambda x: model(x).sum().backward(), TensorSpec((B, S, 64), device="cuda"), device="cuda")
    traced, memory = time.process_time(), report.memory()
    _ = memory.peak, memory.at({"B": 8, "S": 128})
    print(f"{layers} layers: the trace {traced - start:.2f} s, and its memory {time.process_time() - traced:.2f} s")


def main():
    torch.set_num_threads(1)
    _ = transformers.LlamaForCausalLM, trace  # imports are not counted
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    report = trace(training_step, TensorSpec((B, S), torch.int64, "cuda"))
    seconds, megabytes = (
        time.process_time() - start,
        (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024,
    )
    print(
        f"Llama, {report.outputs[1] / 1e9:.1f}e9 parameters, {len(report.steps)} steps: "
        f"{seconds:.1f} s, {megabytes:.0f} MB above the imports"
    )
    for layers in (100, 300):
        time_memory(layers)
    for is_repetitive in (True, False):
        graphs = [chain(nodes, is_repetitive) for nodes in (10_000, 100_000)]
        (short, long), (small, large) = least_seconds(graphs), map(peak_memory, graphs)
        print(
            f"{'repeated' if is_repetitive else 'distinct'} calls, 100,000 nodes against 10,000: "
            f"{long:.2f} s, {long / short:.1f}x the time; {large / 2**20:.0f} MB, {large / small:.1f}x the memory"
        )
    time_generation()


if __name__ == "__main__":
    main()
