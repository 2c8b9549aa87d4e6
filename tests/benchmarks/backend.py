"""Compile time and CPU run time of `meta_eager` and `aot_eager` as ratios to `backend="eager"`, and planning time."""

import gc
import statistics
import time

import torch
from torch.fx import Graph, GraphModule

import compile_backend
from compile_backend.check import Check
from compile_backend.emit import emit
from compile_backend.plan import Plan
from tests.compile_backend.record import momentum
from tests.compile_backend.test_models import inputs_of
from tests.models import FAMILIES

BACKENDS = ("eager", compile_backend.meta_eager, "aot_eager")
ROUNDS = 3
CALLS = 60


def model_call(name):
    family = FAMILIES[name]
    model, inputs = family.build().eval(), inputs_of(family, family.sizes[2])
    return lambda: (lambda inputs: model(**inputs)[0], inputs)


def momentum_call(width):
    lists = [[torch.randn(width + at, 8) for at in range(100)] for _ in range(3)]
    return lambda: (momentum, *lists, torch.tensor(0.01))


def adam_call():
    params = [torch.nn.Parameter(torch.randn(16 + at, 8)) for at in range(20)]
    for p in params:
        p.grad = torch.randn_like(p)
    optimizer = torch.optim.Adam(params, torch.tensor(0.01))
    optimizer.step()
    return lambda: (lambda: optimizer.step(),)


def seconds(fn, *args):
    start = time.process_time()
    fn(*args)
    return time.process_time() - start


def ratios(make_call, dynamic):
    """For each backend after the first, its compile time and its run time over the first's."""
    fn, *args = make_call()
    compile_times = [[] for _ in BACKENDS]
    for _ in range(ROUNDS):
        for times, backend in zip(compile_times, BACKENDS, strict=True):
            torch.compiler.reset()
            gc.collect()
            times.append(seconds(torch.compile(fn, backend=backend, dynamic=dynamic), *args))
    # Each backend's graph is called alone: Dynamo's guards are the same for all, and slower for later entries.
    calls = [graph_calls(fn, args, backend, dynamic) for backend in BACKENDS]
    run_times = zip(*[[seconds(call) for call in calls] for _ in range(CALLS)], strict=True)
    compiling, running = list(map(min, compile_times)), list(map(statistics.median, run_times))
    return [(c / compiling[0], r / running[0]) for c, r in zip(compiling[1:], running[1:], strict=True)]


def graph_calls(fn, args, backend, dynamic):
    made = []

    def keeping(graph, inputs):
        compiled = torch._dynamo.lookup_backend(backend)(graph, inputs)
        return lambda *inputs: made.append((compiled, inputs, torch.is_grad_enabled())) or compiled(*inputs)

    def call():
        for compiled, inputs, has_grad in made:
            with torch.set_grad_enabled(has_grad):
                compiled(*inputs)

    torch.compiler.reset()
    torch.compile(fn, backend=keeping, dynamic=dynamic)(*args)
    return call


def planning_seconds(nodes):
    """To check, plan and emit a momentum loop of that many nodes."""
    graph = Graph()
    triples = [[graph.placeholder(f"{name}{at}") for name in "pgm"] for at in range(nodes // 7)]
    for p, g, m in triples:
        graph.call_method("add_", (graph.call_method("mul_", (m, 0.9)), g))
        graph.call_method("sub_", (p, graph.call_function(torch.mul, (m, 0.1))))
    graph.output(())
    module, inputs = GraphModule({}, graph), [torch.zeros(4) for _ in range(3 * len(triples))]
    return min(seconds(lambda: emit(Plan(Check(module, inputs)))) for _ in range(5))


def main():
    torch.set_num_threads(1)
    cases = [(name, model_call(name), dynamic) for name in ("llama", "bert", "resnet") for dynamic in (False, True)]
    cases += [(f"momentum, {size}", momentum_call(width), False) for size, width in (("small", 8), ("large", 4096))]
    print(f"{'':26}{'meta_eager':>16}{'aot_eager':>16}\n{'':26}{'compile     run':>16}{'compile     run':>16}")
    for name, make_call, dynamic in [*cases, ("Adam", adam_call(), False)]:
        figures = "".join(f"{figure:8.2f}" for pair in ratios(make_call, dynamic) for figure in pair)
        print(f"{name + ', dynamic' * dynamic:26}{figures}", flush=True)
    small, large = planning_seconds(500), planning_seconds(5000)
    print(f"planning: {small * 1e3:.0f} ms for 500 nodes, {large * 1e3:.0f} ms for 5,000: {large / small:.1f} times")


if __name__ == "__main__":
    main()
