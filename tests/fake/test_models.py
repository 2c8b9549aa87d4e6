"""Whole models through torch's tracers, held against eager at sizes that were not traced."""

import contextlib
import os

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx

from meta_kernels.fake import enabled
from symbolic import evaluate
from tests.models import FAMILIES

IS_FULL = int(os.environ.get("TEST_VARIATIONS", "4")) > 4
SIX = ["llama", "bert", "gpt2", "t5", "resnet", "vit"]
SIZES = [
    {"B": 3, "S": 7, "T": 5, "H": 70, "W": 90},
    {"B": 5, "S": 11, "T": 6, "H": 97, "W": 66},
    {"B": 2, "S": 6, "T": 9, "H": 80, "W": 75},
]


def families(*quick):
    return pytest.mark.parametrize("name", SIX if IS_FULL else quick)


class Program(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        self.family = FAMILIES[name]
        self.model = self.family.build().eval()

    def forward(self, *inputs):
        return self.model(**dict(zip(self.family.inputs, inputs, strict=True)))[0]

    def inputs(self, sizes):
        def make(name, shape, dtype):
            shape = [evaluate(n, sizes) for n in shape]
            if dtype.is_floating_point:
                return torch.randn(shape)
            return torch.ones(shape, dtype=dtype) if "mask" in name else torch.randint(3, 99, shape)

        return tuple(make(name, *form) for name, form in self.family.inputs.items())

    def dynamic_dims(self):
        shapes = [shape for shape, _ in self.family.inputs.values()]
        return (tuple({d: Dim.DYNAMIC for d, n in enumerate(shape) if type(n) is not int} for shape in shapes),)

    def outcome(self, function, inputs):
        output = function(*inputs)
        return output, torch.autograd.grad(output.sin().sum(), list(self.parameters()), allow_unused=True)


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


def compilations(program, context, backend, dynamic, all_sizes):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(program, backend=counter, dynamic=dynamic)
    for sizes in all_sizes:
        inputs = program.inputs(sizes)
        with context:
            got = program.outcome(compiled, inputs)
        torch.testing.assert_close(got, program.outcome(program, inputs), rtol=1e-3, atol=1e-3)
    return counter.frame_count


@families("bert")
@pytest.mark.parametrize("dynamic", [False, True] if IS_FULL else [True])
def test_compile_forward_and_backward(name, dynamic):
    program, context = Program(name), enabled()
    all_sizes = SIZES if dynamic else SIZES[:2]
    count = compilations(program, context, "aot_eager", dynamic, all_sizes)
    least = 1 if dynamic else len(all_sizes)
    assert count == least or count <= compilations(program, contextlib.nullcontext(), "aot_eager", dynamic, all_sizes)
    assert share_answered(context) >= 0.99, context.passed_on


@pytest.mark.skipif(not IS_FULL, reason="compiles C++ for a minute or more")
def test_inductor():
    program, context = Program("llama"), enabled()
    assert compilations(program, context, "inductor", True, SIZES) == 1
    assert share_answered(context) >= 0.99, context.passed_on
