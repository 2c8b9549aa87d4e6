"""Compile time and CPU run time of `meta_eager` and `aot_eager` as ratios to `backend="eager"`, and planning time.

Usage: python -m tests.benchmarks.backend [CASE ...]
"""

import gc
import statistics
import sys
import time

import torch
from torch.fx import Graph, GraphModule

import compile_backend
from compile_backend.check import Check
from compile_backend.rewrite import Rewrite
from meta_kernels import TensorSpec
from tests.compile_backend.record import momentum
from tests.compile_backend.test_models import inputs_of
from tests.models import FAMILIES

BACKENDS = ("eager", compile_backend.meta_eager, "aot_eager")
ROUNDS = 2
CALLS = 40


def model_call(name):
    family = FAMILIES[name]
    model, inputs = family.build().eval(), inputs_of(family, family.sizes[2])
    return lambda inputs: model(**inputs)[0], inputs


def momentum_call():
    lists = [[torch.randn(8 + at, 8) for at in range(100)] for _ in range(3)]
    return momentum, *lists, torch.tensor(0.01)


def adam_call():
    params = [torch.nn.Parameter(torch.randn(16 + at, 8)) for at in range(20)]
    for p in params:
        p.grad = torch.randn_like(p)
    optimizer = torch.optim.Adam(params, torch.tensor(0.01))
    optimizer.step()
    return (lambda: optimizer.step(),)


def seconds(fn, *args):
    start = time.process_time()
    fn(*args)
    return time.process_time() - start


def ratios(make_call, dynamic):
    """For each backend after the first, its compile time and its run time over the first's."""
    call = make_call()
    compiled(call, compile_backend.meta_eager, dynamic)  # imports, and the caches that all backends share
    rounds = [[compiled(call, backend, dynamic) for backend in BACKENDS] for _ in range(ROUNDS)]
    compiling = [min(time for time, _ in results) for results in zip(*rounds, strict=True)]
    run_times = [[seconds(run) for _, run in rounds[-1] for _ in range(2)][1::2] for _ in range(CALLS)]
    running = list(map(statistics.median, zip(*run_times, strict=True)))
    return [(c / compiling[0], r / running[0]) for c, r in zip(compiling[1:], running[1:], strict=True)]


def compiled(call, backend, dynamic):
    """The time of the first call, and a function that runs its graphs without the guards, which all backends share."""
    fn, *args = call
    made = []

    def keeping(graph, inputs):
        code = torch._dynamo.lookup_backend(backend)(graph, inputs)
        return lambda *inputs: made.append((code, inputs, torch.is_grad_enabled())) or code(*inputs)

    def run():
        for code, inputs, has_grad in made:
            with torch.set_grad_enabled(has_grad):
                code(*inputs)

    torch.compiler.reset()
    gc.collect()
    return seconds(torch.compile(fn, backend=keeping, dynamic=dynamic), *args), run


def planning_seconds(nodes):
    """To check, plan and emit a momentum loop on a GPU, of that many nodes."""
    graph = Graph()
    triples = [[graph.placeholder(f"{name}{at}") for name in "pgm"] for at in range(nodes // 7)]
    for p, g, m in triples:
        graph.call_method("add_", (graph.call_method("mul_", (m, 0.9)), g))
        graph.call_method("sub_", (p, graph.call_function(torch.mul, (m, 0.1))))
    graph.output(())
    module, inputs, spec = (
        GraphModule({}, graph),
        [torch.zeros(4)] * (3 * len(triples)),
        TensorSpec((4,), device="cuda"),
    )
    return min(seconds(lambda: Rewrite(Check(module, inputs, lambda x: spec), inputs)) for _ in range(3))


CASES = {
    "llama": (lambda: model_call("llama"), False),
    "llama-dynamic": (lambda: model_call("llama"), True),
    "resnet": (lambda: model_call("resnet"), False),
    "momentum": (momentum_call, False),
    "adam": (adam_call, False),
}


def main(names):
    torch.set_num_threads(1)
    print(f"{'':16}{'meta_eager':>16}{'aot_eager':>16}\n{'':16}{'compile     run':>16}{'compile     run':>16}")
    for name in names or [*CASES, "planning"]:
        if name == "planning":
            small, large = planning_seconds(500), planning_seconds(5000)
            print(f"planning: 500 nodes {small * 1e3:.0f} ms, 5,000 {large * 1e3:.0f} ms, {large / small:.1f} times")
        else:
            print(f"{name:16}" + "".join(f"{x:8.2f}" for pair in ratios(*CASES[name]) for x in pair), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
