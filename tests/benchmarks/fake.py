"""Times torch's tracing with and without our rules: `python -m tests.benchmarks.fake [PART...]`.

The parts are propagation, whole, shortcuts and fresh.
Times are CPU times. The contestants take turns within one process, and each round has new sizes and a new
ShapeEnv, so that nobody answers from an earlier round's cache.
"""

import contextlib
import functools
import gc
import multiprocessing
import os
import statistics
import subprocess
import sys
import time

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from meta_kernels.compat.shortcuts import SHORTCUTS
from meta_kernels.fake import annotate, enabled
from symbolic import evaluate
from tests.benchmarks._peers import cpu_seconds
from tests.fake.modes import symbolic_mode
from tests.fake.programs import Program

MODELS = ("llama", "bert", "resnet")


def sizes_in(round):
    return {"B": 3 + round, "S": 19 + 2 * round, "T": 9 + round, "H": 70 + 3 * round, "W": 91 + 3 * round}


def fake_inputs(program, exported, sizes, is_dynamic):
    """One for each placeholder: the weights, and then the user's inputs."""
    mode, *symbols = symbolic_mode(*sizes.values())
    named = dict(zip(sizes, symbols if is_dynamic else sizes.values(), strict=True))
    weights = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")][: -len(program.family.inputs)]
    forms = [(weight.shape, weight.dtype) for weight in weights]
    for shape, dtype in program.family.inputs.values():
        forms.append(([named[str(n)] if str(n) in named else evaluate(n, sizes) for n in shape], dtype))
    with mode:
        return mode, [torch.empty(shape, dtype=dtype) for shape, dtype in forms]


def outside(module, mode, inputs):
    FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)


def inside(module, mode, inputs):
    with enabled():
        outside(module, mode, inputs)


def annotated(module, mode, inputs):
    annotate(module, *inputs)


def propagation(rounds=3):
    print("model   sizes    dispatcher  nodes  outside ms  inside  annotate")
    for name in MODELS:
        program = Program(name)
        exported = torch.export.export(program, program.inputs(sizes_in(0)), dynamic_shapes=program.dynamic_dims())
        module, first = exported.graph_module, 0
        gc.freeze()  # or each collection would walk all of torch and transformers
        for is_dynamic in (False, True):
            for label, dispatcher in (("Python", enable_python_dispatcher), ("C++", contextlib.nullcontext)):
                times = {work: [] for work in (outside, inside, annotated)}
                for round in range(first, first := first + rounds + 1):
                    for turn, (work, taken) in enumerate(times.items()):
                        mode, inputs = fake_inputs(program, exported, sizes_in(3 * round + turn), is_dynamic)
                        with dispatcher():
                            taken.append(cpu_seconds(work, module, mode, inputs))
                theirs, ours, direct = (statistics.median(taken[1:]) for taken in times.values())
                print(
                    f"{name:7} {'dynamic' if is_dynamic else 'static':8} {label:10} {len(module.graph.nodes):6}"
                    f" {theirs * 1e3:11.0f} {theirs / ours:6.1f}x {theirs / direct:8.1f}x",
                    flush=True,
                )


def export(program, inputs):
    torch.export.export(program, inputs, dynamic_shapes=program.dynamic_dims())


def compile_for_training(program, inputs):
    torch.compiler.reset()
    program.outcome(torch.compile(program, backend="aot_eager", dynamic=True), inputs)


def warmed_up():
    """Each run is in a fork of a process that has made the imports, so that none gains from another's caches."""
    torch.set_num_threads(1)
    # Once a fake mode has made up GPUs, the first backward pass starts threads for them, and forks can run no other.
    torch.ones(1, requires_grad=True).sum().backward()
    for context in (contextlib.nullcontext, enabled):
        with context():
            torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),))
            torch.compile(torch.nn.Linear(2, 2), backend="aot_eager", dynamic=True)(torch.ones(2, 2))
    return {name: Program(name) for name in MODELS}


def least_seconds(task, program, contexts, rounds=3):
    times = [[seconds_in_a_fork(task, program, context) for context in contexts] for _ in range(rounds)]
    return list(map(min, zip(*times, strict=True)))


def whole():
    contexts = contextlib.nullcontext, enabled, functools.partial(enabled, specialize_floats=True)
    programs = warmed_up()
    print("model   task                  outside s  inside s  ratio  with specialize_floats")
    for task in (export, compile_for_training):
        for name, program in programs.items():
            theirs, ours, fixed = least_seconds(task, program, contexts)
            row = f"{theirs:9.2f} {ours:9.2f} {theirs / ours:5.1f}x {theirs / fixed:5.1f}x"
            print(f"{name:7} {task.__name__:21} {row}", flush=True)


def shortcuts():
    """How much longer each task takes with one shortcut off."""

    def without(name):
        del SHORTCUTS[name]  # in the fork
        return enabled()

    contexts, programs = [enabled, *[functools.partial(without, name) for name in SHORTCUTS]], warmed_up()
    for task in (export, compile_for_training):
        times = [least_seconds(task, program, contexts) for program in programs.values()]
        for at, name in enumerate(SHORTCUTS, 1):
            ratio = statistics.geometric_mean(row[at] / row[0] for row in times)
            print(f"{task.__name__:21} without {name:12} {ratio - 1:+.0%}", flush=True)


FRESH = """
import contextlib, torch
from tests.fake.programs import Program
program, sizes = Program({name!r}), {sizes}
with {context}:
    inputs = program.inputs(sizes)
    {task}
"""
FRESH_TASKS = {
    "export": "torch.export.export(program, inputs, dynamic_shapes=program.dynamic_dims())",
    "compile": "program.outcome(torch.compile(program, backend='aot_eager', dynamic=True), inputs)",
}


def fresh():
    """A whole process: its imports, the model, the self-tests and the task."""

    def process_seconds(script):
        start = sum(os.times()[2:4])
        subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)
        return sum(os.times()[2:4]) - start

    for label, task in FRESH_TASKS.items():
        for name in MODELS:
            contexts = "contextlib.nullcontext()", "__import__('meta_kernels').fake.enabled()"
            scripts = [FRESH.format(name=name, sizes=sizes_in(0), context=context, task=task) for context in contexts]
            theirs, ours = map(process_seconds, scripts)
            print(f"{name:7} {label:8} {theirs:5.1f} s {ours:5.1f} s {theirs / ours:5.2f}x", flush=True)


def seconds_in_a_fork(task, program, context):
    def work(pipe):
        inputs, start = program.inputs(sizes_in(0)), time.process_time()
        with context():
            task(program, inputs)
            pipe.send(time.process_time() - start)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work, args=(sender,))
    child.start()
    sender.close()
    child.join()
    return receiver.recv()


if __name__ == "__main__":
    print(f"torch {torch.__version__}")
    parts = {part.__name__: part for part in (propagation, whole, shortcuts, fresh)}
    for part in sys.argv[1:] or parts:
        parts[part]()
