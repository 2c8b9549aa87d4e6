from functools import partial

import pytest
import torch
from torch import nn, optim

from meta_kernels import ShapeError, TensorSpec, trace
from meta_kernels.compat import dispatcher
from meta_kernels.core.operators import Operator
from meta_kernels.program import contents


def record_of(report):
    run = report._record.run

    def facts(x):
        storage, values = x.storage, contents.values_of(x)
        life = storage.made, storage.freed, storage.version, storage.is_callers, run.holders.get(storage)
        return x.spec, x.step, x.version, life, values is None or values.tolist()

    calls = [(s.op, s.args, s.kwargs, s.result, s.place[:2]) for s in run.steps]
    tensors = [[list(map(facts, part)) for part in (s.operands, s.written, s.results)] for s in run.steps]
    return report.outputs, calls, tensors, [(at, mark) for at, mark, _ in run.marks]


def go_the_long_way(monkeypatch):
    monkeypatch.setattr(dispatcher, "is_alone", lambda mode: False)
    monkeypatch.setattr(Operator, "updates_self", property(lambda _: False, lambda *_: None), raising=False)
    monkeypatch.setattr(contents, "_operand", contents._view)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "build",
    [
        partial(optim.AdamW, foreach=True),
        partial(optim.AdamW, fused=True),
        partial(optim.NAdam, foreach=False),
        partial(optim.SGD, momentum=0.9, foreach=True),
    ],
)
def test_the_record_of_training_is_that_of_the_long_way(build, device, monkeypatch):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 4))

    def program(x):
        optimizer = build(model.parameters())
        for turn in range(3):
            model(x).sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad(set_to_none=turn != 1)
        return [x._version for x in model.parameters()]

    short = record_of(trace(program, TensorSpec((2, 4), device=device), device=device))
    go_the_long_way(monkeypatch)
    assert record_of(trace(program, TensorSpec((2, 4), device=device), device=device)) == short


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_counts_are_read_as_in_eager(context, monkeypatch):
    def program():
        first, twin, row, turned = torch.tensor(0.0), torch.tensor(0.0), torch.tensor([1.0, 2, 3]), torch.tensor(1j)
        before, read = first.clone(), []
        for _ in range(2):
            torch._foreach_add_([first, first, twin, row[1], row[:2]], 1)
            row[2].mul_(twin)
            turned.conj().add_(1j)
            read += [x.item() for x in (first, twin, before, *row, turned, turned.conj(), first > 2)]
        return read, first.is_inference(), torch.tensor([[True], [False]]).tolist()

    with context():
        short = record_of(trace(program))
        assert short[0] == program()
        go_the_long_way(monkeypatch)
        assert record_of(trace(program)) == short


def test_a_list_may_be_read_twice_but_not_overlap_what_is_written():
    def program(x, y, start):
        torch._foreach_addcmul_([x[:3], y[:3]], [y[3:], y[start : start + 3]], [y[3:], y[3:]])

    for start in (0, 3):
        trace(program, TensorSpec((6,)), TensorSpec((6,)), start)
        program(torch.ones(6), torch.ones(6), start)
    with pytest.raises(ShapeError, match="share some memory"):
        trace(program, TensorSpec((6,)), TensorSpec((6,)), 1)
    with pytest.raises(RuntimeError, match="single memory location"):
        program(torch.ones(6), torch.ones(6), 1)
