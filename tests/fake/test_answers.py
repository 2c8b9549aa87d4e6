"""FakeTensors inside `enabled` against real tensors: metadata, aliasing, views, releases and constants."""

import warnings

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from meta_kernels import ShapeError, TensorSpec, Undecided, UnsupportedOp, infer
from meta_kernels.compat.fake import state_of
from meta_kernels.fake import enabled, from_spec, to_spec
from meta_kernels.fake.traits import traits_of
from meta_kernels.tensors.trees import leaves
from tests.fake.modes import hinted, shares_storage, symbolic_mode
from tests.harness.calls import spec_of
from tests.harness.catalogue import calls_of, module_names
from tests.harness.eager import materialise

PROGRAMS = {
    "slice": lambda x: x[1:, ::2],
    "view of a view": lambda x: x.t()[1].unsqueeze(0),
    "split": lambda x: x.split(2, 1)[1],
    "reshape that views": lambda x: x.reshape(-1),
    "reshape that copies": lambda x: x.t().reshape(-1),
    "flatten of nothing": lambda x: x.flatten(1),
    "contiguous already": lambda x: x.contiguous(),
    "to itself": lambda x: x.to(torch.float32),
    "to a copy": lambda x: x.to(torch.float32, copy=True),
    "dropout off": lambda x: torch.dropout(x, 0.5, False),
    "another dtype": lambda x: x.view(torch.int32),
    "as complex": lambda x: torch.view_as_complex(x.unflatten(1, (-1, 2))),
    "conjugate": lambda x: torch.view_as_complex(x.unflatten(1, (-1, 2))).conj().t(),
    "negative": lambda x: torch.view_as_complex(x.unflatten(1, (-1, 2))).conj().imag,
    "detach": lambda x: x.detach(),
    "in place": lambda x: x.add_(1),
    "in place through a view": lambda x: x[0].mul_(2),
    "composite in place": lambda x: x.square_(),
    "transposed in place": lambda x: x.t_(),
    "resized out": lambda x: torch.cat([x, x], out=x.new_empty(0)),
    "resized": lambda x: x.clone().resize_(9, 9),
    "scatter keeps the storage": lambda x: torch.slice_scatter(x[1:], x[2:], 0, 1),
}


def portrait(program, x):
    y = program(x)
    sizes = [hinted(n) for n in (*y.shape, *y.stride(), y.storage_offset(), y.untyped_storage().nbytes())]
    return sizes, y.dtype, y.is_conj(), y.is_neg(), y is x, y._base is x, shares_storage(x, y), x._version


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_results_relate_as_in_eager(name, is_symbolic):
    wanted = portrait(PROGRAMS[name], torch.zeros(5, 6))
    mode, rows, columns = symbolic_mode(5, 6)
    with enabled() as context, mode:
        for _ in range(2):  # the second time from the memo
            shape = (rows, columns) if is_symbolic else (5, 6)
            assert portrait(PROGRAMS[name], torch.empty(shape)) == wanted
            with enable_python_dispatcher():
                assert portrait(PROGRAMS[name], torch.empty(shape)) == wanted
    assert not context.passed_on


def test_autograd_runs_over_our_results():
    with enabled(), FakeTensorMode(), enable_python_dispatcher():
        weight = torch.empty(4, 3, requires_grad=True)
        torch.nn.functional.linear(torch.empty(2, 5, 3), weight).reshape(-1).sum().backward()
    assert weight.grad.shape == (4, 3)


def test_inference_mode():
    with enabled(), FakeTensorMode(), torch.inference_mode():
        x = torch.empty(2, 3)
        y = torch.nn.functional.linear(x, x).square_().reshape(-1)
    assert y.shape == (4,)
    assert y.is_inference()


def test_constants_keep_their_values():
    with enabled() as context, FakeTensorMode():
        x = torch.tensor(3)
        view = x.view(1)
        assert (x * 2 + x).item() == 9
        x.add_(1)
        assert view.item() == 4
        x.copy_(torch.empty((), dtype=torch.int64))
        assert state_of(x).constant is None
        assert state_of(view).constant is None
        wide = torch.tensor([1.0])
        wide.expand(3)
        assert state_of(wide).constant is None
        assert state_of(torch.tensor(1.0).uniform_()).constant is None
    assert not context.passed_on


def aliasing(call, convert):
    args, kwargs = call.bind(convert)
    inputs = [x for x in leaves((args, kwargs)) if torch.is_tensor(x)]
    outputs = [y for y in leaves(call.op(*args, **kwargs)) if torch.is_tensor(y)]
    return outputs, [[shares_storage(x, y) for x in inputs] for y in outputs]


@pytest.mark.parametrize("module", module_names())
def test_every_listed_call_gives_the_rules_answer_and_eagers_aliases(module):
    mode = FakeTensorMode(shape_env=ShapeEnv())
    for call in calls_of(module):
        traits = call.op and traits_of(call.op)
        if not traits or traits.only_vets or not call.is_on_cpu or call.expected or not call.tensors:
            continue
        args, kwargs = call.bind(spec_of)
        try:
            wanted = [x for x in leaves(infer(call.op, *args, **kwargs)) if isinstance(x, TensorSpec)]
        except (ShapeError, Undecided, UnsupportedOp):
            continue
        if not wanted or any(type(n) is not int for x in wanted for n in (*x.shape, x.storage_offset)):
            continue
        with enabled() as context, mode, enable_python_dispatcher(), torch.no_grad():
            outputs, shared = aliasing(call, lambda x: from_spec(spec_of(x), mode))
        if not context.passed_on:
            got = [to_spec(y) for y in outputs]
            assert [(y.shape, y.stride, y.dtype) for y in got] == [(y.shape, y.stride, y.dtype) for y in wanted], call
        if traits.is_composite:
            try:
                with warnings.catch_warnings(action="ignore"):
                    _, eager = aliasing(call, materialise)
            except (RuntimeError, IndexError):
                continue  # the values were at fault
            assert shared == eager, call
