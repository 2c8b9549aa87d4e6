import pytest
import torch

from symbolic import dims
from tests.harness import T, call, f32, f64, matches_eager
from tests.harness.checks import run

MODULES = {
    "lstm": torch.nn.LSTM,
    "gru": torch.nn.GRU,
    "rnn_tanh": torch.nn.RNN,
    "rnn_relu": torch.nn.RNN,
}


def layers(cell, *inputs, batch=2, batch_first=False, dtype=f32, **options):
    module = MODULES[cell](3, 6, **options)
    count = module.num_layers * (1 + module.bidirectional)
    hx = T(count, batch, module.proj_size or 6, dtype=dtype)
    states = [hx, T(count, batch, 6, dtype=dtype)] if cell == "lstm" else hx
    weights = [T(*weight.shape, dtype=dtype) for weight in module.parameters()]
    arguments = (*inputs, states, weights, module.bias, module.num_layers, 0.0, True, module.bidirectional)
    made = call(f"{cell}.input", *arguments, batch_first) if len(inputs) == 1 else call(f"{cell}.data", *arguments)
    # Only the modules check sizes: the ops broadcast them or read out of bounds. A dry run has no cuDNN RNN.
    made = made.trusting().without("cuda", "symbolic")
    return made.without("dtype") if cell == "lstm" and not module.proj_size else made  # oneDNN casts some operands


STEPS = torch.tensor([2, 2, 1])
CALLS = [
    *[layers(cell, T(5, 2, 3)) for cell in MODULES],
    *[layers(cell, T(2, 5, 3), batch_first=True, num_layers=2, bidirectional=True, bias=False) for cell in MODULES],
    *[layers(cell, T(5, 3), STEPS, bidirectional=True) for cell in MODULES],
    layers("lstm", T(5, 2, 3), proj_size=4, num_layers=2),
    layers("gru", T(5, 2, 4)),
    layers("gru", T(0, 2, 3)),
    layers("gru", T(5, 2, 3), batch=4),
    layers("gru", T(5, 2, 3), dtype=f64),
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize("cell", MODULES)
def test_the_length_and_the_batch_stay_symbolic(cell):
    B, S = dims("B S")
    recurrent = layers(cell, T(B, S, 3), batch=B, batch_first=True, bidirectional=True)
    report = run(recurrent, recurrent.tensors)
    assert report.outputs[:2] == (T(B, S, 12, order=(1, 0, 2)), T(2, B, 6))
    assert not report.guards
    assert not report.requirements
