import random
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from meta_kernels import ShapeError, TensorSpec, trace
from tests.harness.checks import COUNT, SEED

WEIGHT = nn.Parameter(torch.ones(4, 4))
# Each takes two tensors of shape (B, S, 4), and returns one.
CALLS = [
    lambda a, b: a + b,
    lambda a, b: a * 2,
    lambda a, b: a * 2.5,
    lambda a, b: a.double().to(b.dtype),
    lambda a, b: a.contiguous(),
    lambda a, b: a.detach(),
    lambda a, b: a[...],
    lambda a, b: a.transpose(0, 1).contiguous().transpose(0, 1),
    lambda a, b: a[:, :1].expand(b.shape),
    lambda a, b: a.reshape(-1, 4).view(b.shape),
    lambda a, b: a.unsqueeze(1)[:, 0],
    lambda a, b: torch.cat([a[..., 2:], b[..., :2]], -1),
    lambda a, b: F.linear(a, WEIGHT),
    lambda a, b: a @ WEIGHT.t(),
    lambda a, b: F.layer_norm(a, (4,), WEIGHT[0]),
    lambda a, b: F.dropout(a, training=False),
    lambda a, b: F.softmax(a, -1),
    lambda a, b: a.mul_(2),
]


def random_program(rng):
    """It makes its calls three times, and returns every result with its version and the first result that it is."""
    calls = [(rng.choice(CALLS), -rng.randint(1, 3), -rng.randint(1, 3)) for _ in range(6)]

    def program(x):
        made = [x, x.sin(), x.cos()]
        for call, first, second in calls * 3:
            made.append(call(made[first], made[second]))
        facts = [
            (0 if y.is_inference() else y._version, y._is_view(), [y is z for z in made].index(True)) for y in made
        ]
        return made, facts

    return program


def outcome_of(run):
    try:
        return run()
    except RuntimeError:
        return None


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_random_programs_come_out_as_in_eager(context):
    answered = 0
    for number in range(10 * COUNT):
        rng = random.Random(f"{SEED} {number}")
        program, shape = random_program(rng), (rng.randint(1, 4), rng.randint(1, 4), 4)
        with context():
            real = outcome_of(lambda: program(torch.ones(shape)))  # noqa: B023
            report = outcome_of(lambda: trace(program, TensorSpec(shape)))  # noqa: B023
            assert (real is None) == (report is None), number
            if report is None:
                continue
            answered += 1
            assert report.outputs == ([TensorSpec.from_tensor(y) for y in real[0]], real[1]), number
    assert answered > 5 * COUNT


def test_an_equal_call_reads_its_own_values():
    def program():
        a, b = torch.tensor(6.0), torch.tensor(2.0)
        return [x.item() for x in (a - a, a - b, b - a, 1 / (a * 0.0), 1 / (a * -0.0))]

    assert trace(program).outputs == program()


def test_an_equal_call_gives_a_tensor_of_its_own():
    def program(x):
        first, second = x.sin(), x.sin()
        first[1:].add_(second[:-1])
        second[1:].add_(second[:-1])

    with pytest.raises(ShapeError) as raised:
        trace(program, TensorSpec((4,)))
    assert raised.value.origin.code == "second[1:].add_(second[:-1])"


def test_the_surroundings_of_each_call_count():
    def program(x, weight):
        with torch.no_grad():
            plain = F.linear(x, weight)
            with torch.autocast("cpu"):
                cast = F.linear(x, weight)
        with torch.inference_mode():
            is_inference = F.linear(x, weight).is_inference()
        return plain.dtype, cast.dtype, is_inference, F.linear(x, weight).requires_grad

    inputs = torch.ones(2, 3), torch.ones(3, 3, requires_grad=True)
    assert trace(program, *map(TensorSpec.from_tensor, inputs)).outputs == program(*inputs)


@pytest.mark.parametrize("base", [TorchFunctionMode, TorchDispatchMode])
def test_a_mode_of_the_users_sees_every_call(base):
    seen = []

    def note(self, func, types, args=(), kwargs=None):
        seen.append(func.__name__)
        return func(*args, **kwargs or {})

    name = "__torch_function__" if base is TorchFunctionMode else "__torch_dispatch__"

    def program(x):
        x.sin()
        with type("Noting", (base,), {name: note})():
            return x.sin().sin()

    trace(program, TensorSpec((4,)))
    assert sum(name.startswith("sin") for name in seen) == 2


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mock.Mock(wraps=f)])
def test_a_wrapper_around_a_function_of_torchs_runs_once(wrap, monkeypatch):
    softmax = F.softmax
    monkeypatch.setattr(F, "softmax", wrap(lambda *args, **kwargs: softmax(*args, **kwargs)[None]))
    assert trace(lambda x: F.softmax(x, -1), TensorSpec((4,))).outputs.shape == (1, 4)
