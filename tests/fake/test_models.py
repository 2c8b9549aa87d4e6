"""Whole models through torch's tracers, held against eager at sizes that were not traced."""

import contextlib
import os

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

from meta_kernels.fake import enabled
from tests.fake.programs import Program

IS_FULL = int(os.environ.get("TEST_VARIATIONS", "4")) > 4
SIX = ["llama", "bert", "gpt2", "t5", "resnet", "vit"]
SIZES = [
    {"B": 5, "S": 13, "T": 7, "H": 70, "W": 90},
    {"B": 3, "S": 11, "T": 6, "H": 97, "W": 66},
    {"B": 2, "S": 6, "T": 9, "H": 80, "W": 75},
]


def families(*quick):
    return pytest.mark.parametrize("name", SIX if IS_FULL else quick)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def share_answered(context):
    passed_on = sum(count for op, count in context.passed_on.items() if op.startswith("aten."))
    return context.answered.total() / (context.answered.total() + passed_on)


@families("llama")
def test_export(name):
    program = Program(name)
    with enabled() as context:
        exported = torch.export.export(program, program.inputs(SIZES[0]), dynamic_shapes=program.dynamic_dims())
    for sizes in SIZES[1:]:
        inputs = program.inputs(sizes)
        torch.testing.assert_close(exported.module()(*inputs), program(*inputs))
    assert share_answered(context) >= 0.99, context.passed_on


@families("resnet")
def test_make_fx(name):
    program = Program(name)
    state = {**dict(program.named_parameters()), **dict(program.named_buffers())}

    def run(*inputs):
        return torch.func.functional_call(program, state, inputs)

    with enabled() as context, torch.compiler._compile_session_context():  # transformers then skips its value checks
        graph = make_fx(run, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*program.inputs(SIZES[0]))
    for sizes in SIZES[1:]:
        inputs = program.inputs(sizes)
        torch.testing.assert_close(graph(*inputs), program(*inputs))
    assert share_answered(context) >= 0.99, context.passed_on


def recompilations(program, context, backend, dynamic, all_sizes):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(program, backend=counter, dynamic=dynamic)
    counts = []
    for sizes in all_sizes:
        inputs = program.inputs(sizes)
        with context:
            got = program.outcome(compiled, inputs)
        torch.testing.assert_close(got, program.outcome(program, inputs), rtol=1e-3, atol=1e-3)
        counts.append(counter.frame_count)
    return counts[-1] - counts[0]


@families("vit")
@pytest.mark.parametrize("dynamic", [False, True] if IS_FULL else [True])
def test_compile_forward_and_backward(name, dynamic):
    program, context = Program(name), enabled()
    all_sizes = SIZES if dynamic else SIZES[:2]
    count = recompilations(program, context, "aot_eager", dynamic, all_sizes)
    print(f"{name}: {count} recompilations, {context}, {dict(context.passed_on)}")
    least = 0 if dynamic else len(all_sizes) - 1
    assert count == least or count <= recompilations(program, contextlib.nullcontext(), "aot_eager", dynamic, all_sizes)
    assert share_answered(context) >= 0.99, context.passed_on


@pytest.mark.skipif(not IS_FULL, reason="compiles C++ for a minute or more")
@pytest.mark.parametrize("name", ["llama", "bert"])
def test_inductor(name):
    program, context = Program(name), enabled()
    assert recompilations(program, context, "inductor", True, SIZES) == 0
    assert share_answered(context) >= 0.99, context.passed_on
