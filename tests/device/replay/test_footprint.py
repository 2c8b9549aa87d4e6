"""All that a layer reads or writes beside its tensors decides whether it is replayed."""

import contextvars
import functools
import itertools
import math
import random
import sys
import threading
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from meta_kernels import TensorSpec, trace
from tests.device.replay.harness import compare
from tests.device.replay.layers import LAYERS, B, Calling, Layer, X, stack, widths

pytestmark = pytest.mark.usefixtures("eager_recording")


class Slotted:
    __slots__ = ("count",)


class Custom(torch.autograd.Function):
    calls = 0

    @staticmethod
    def forward(ctx, x):
        Custom.calls += 1
        return x


GLOBAL = 0
VARIABLE = contextvars.ContextVar("variable", default=0)


def by_global(layer):
    global GLOBAL
    GLOBAL += 1
    return GLOBAL


def by_class(layer):
    type(layer).calls += 1
    return layer.calls


def by_function(layer):
    by_function.calls += 1
    return by_function.calls


def by_default(layer, seen=[]):  # noqa: B006
    seen.append(0)
    return len(seen)


def by_cell():
    count = 0

    def width(layer):
        nonlocal count
        count += 1
        return count

    return width


def by_attribute(owner):
    owner.count = 0

    def width(layer):
        owner.count += 1
        return owner.count

    return width


def by_cached_list():
    cached = functools.cache(lambda: [])
    return lambda layer: cached().append(0) or len(cached())


def by_custom_function(layer):
    Custom.apply(layer.linear.bias)
    return Custom.calls


def by_tensor():
    count = torch.zeros((), dtype=torch.int64)
    return lambda layer: int(count.add_(1))


def by_tensors_attribute():
    holder = torch.zeros(1)
    holder.count = 0
    return lambda layer: setattr(holder, "count", holder.count + 1) or holder.count


def by_table_of_ids():
    table = {}
    return lambda layer: table.setdefault(id(layer), len(table) + 1)


COUNTERS = {
    "index": lambda: lambda layer: layer.index + 1,
    "getattr": lambda: lambda layer: getattr(layer, "".join(["in", "dex"])) + 1,
    "vars": lambda: lambda layer: vars(layer)["index"] + 1,
    "__dict__": lambda: lambda layer: layer.__dict__["index"] + 1,
    "format": lambda: lambda layer: int("{0.index}".format(layer)) + 1,  # noqa: UP030, UP032
    "__float__": lambda: lambda layer: int(math.fabs(layer)),
    "global": lambda: by_global,
    "class": lambda: by_class,
    "function": lambda: by_function,
    "default": lambda: by_default,
    "cell": by_cell,
    "namespace": lambda: by_attribute(SimpleNamespace()),
    "slot": lambda: by_attribute(Slotted()),
    "thread": lambda: by_attribute(threading.local()),
    "iterator": lambda: lambda layer, numbers=itertools.count(1): next(numbers),  # noqa: B008
    "generator": lambda: lambda layer, numbers=(n + 1 for n in range(99)): next(numbers),
    "context": lambda: lambda layer: VARIABLE.set(VARIABLE.get() + 1) and VARIABLE.get(),
    "cache": by_cached_list,
    "custom function": lambda: by_custom_function,
    "tensor": by_tensor,
    "tensor's attribute": by_tensors_attribute,
    "id": by_table_of_ids,
}


@pytest.mark.parametrize("name", COUNTERS)
def test_what_a_layer_reads_or_writes_counts(name, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "GLOBAL", 0)
    for owner in (Layer, Custom, by_function):
        monkeypatch.setattr(owner, "calls", 0, raising=False)
    monkeypatch.setattr(by_default, "__defaults__", ([],))
    assert trace(functools.partial(widths, stack(COUNTERS[name]())), X).outputs == [1, 2, 3, 4, 5, 6]


def test_layers_that_differ_in_what_they_do_not_read_are_replayed():
    def width(layer):
        if layer.training:
            return 1
        return layer.index

    assert compare(stack(width), X)["replayed"] >= LAYERS - 4


@pytest.mark.parametrize("make", [SimpleNamespace, Slotted, threading.local, nn.Module, lambda: type("Own", (), {})])
def test_a_change_between_two_calls_counts(make):
    state, numbers = make(), [1, 1, 1, 2, 2, 1]

    def between():
        state.count = numbers[1:].__getitem__(len(seen) % 5)
        seen.append(0)

    state.count, seen = 1, []
    assert trace(functools.partial(widths, stack(lambda layer: state.count, between)), X).outputs == numbers


def test_random_numbers_are_drawn_for_each_layer():
    program = functools.partial(widths, stack(lambda layer: random.randint(1, 1000)))
    random.seed(0)
    assert trace(program, X).outputs == program(torch.ones(2, 4))


def test_each_layer_prints_and_warns(capsys):
    with pytest.warns(UserWarning) as caught:
        trace(stack(lambda layer: print("here") or 1), X)
        trace(stack(lambda layer: warnings.warn("here", stacklevel=1) or 1), X)
    assert (capsys.readouterr().out, len(caught)) == ("here\n" * LAYERS, LAYERS)


def test_torch_warns_for_each_layer(recwarn):
    warnings.simplefilter("always")
    trace(stack(lambda layer: F.softmax(layer.linear.bias).ndim), X)
    assert len(recwarn) == LAYERS


@pytest.mark.parametrize("home", [torch.Tensor, F])
def test_a_function_of_torchs_that_is_replaced_between_calls_counts(home):
    program = stack(lambda layer: F.softmin(layer.linear.bias, 0).shape[0] + F.normalize(layer.linear.bias, dim=0).ndim)

    def twice(x):
        first = widths(program, x)
        with mock.patch.object(home, *REPLACED[home]):
            return first, widths(program, x)

    assert trace(twice, X).outputs == twice(torch.ones(2, 4))


REPLACED = {torch.Tensor: ("softmax", lambda x, *_, **__: x[:2]), F: ("softmin", lambda x, *_: x[:2])}


def test_a_spy_inside_torchs_attention_sees_every_call():
    layers, x = [nn.TransformerEncoderLayer(4, 2, 4) for _ in range(LAYERS)], TensorSpec((3, 2, 4))
    trace(model := nn.Sequential(*layers), x)
    with mock.patch.object(F, "scaled_dot_product_attention", wraps=F.scaled_dot_product_attention) as spy:
        trace(model, x)
    assert spy.call_count == LAYERS


def test_a_tracer_of_lines_sees_every_layer():
    calls, before = [], sys.gettrace()
    sys.settrace(lambda frame, event, value: calls.append(0) if frame.f_code is Layer.forward.__code__ else None)
    try:
        trace(stack(lambda layer: 1), X)
    finally:
        sys.settrace(before)
    assert len(calls) == LAYERS


def test_a_watch_leaves_nothing_behind():
    before = dict(globals())
    compare(stack(lambda layer: getattr(layer, "absent", 1)), X)
    assert globals() == before and (not hasattr(sys, "monitoring") or sys.monitoring.get_tool(4) is None)


def test_a_call_that_runs_very_many_lines_is_not_watched_to_its_end():
    def body(m, x):
        for _ in range(30_000):
            abs(1)
        return m.linear(x).sin().repeat(1, 1 + (sys.gettrace() is None))

    layers = nn.ModuleList(Calling(body) for _ in range(LAYERS))
    counts = compare(lambda x: [layer(x) for layer in layers], X)
    assert counts["its lines are not known"] and not counts["replayed"]


def test_memory_that_numpy_shares_stops_only_the_replay_of_calls_that_are_given_it():
    layers = nn.Sequential(*[Calling(lambda m, x: m.linear(x).sin()) for _ in range(LAYERS)])
    doublers = nn.Sequential(*[Calling(lambda m, x: x.mul_(2)) for _ in range(LAYERS)])

    def program(x):
        array = (shared := torch.ones(4)).numpy()
        y = layers(x)
        doublers(shared)
        return y.repeat(1, int(array[0]))

    assert compare(program, X)["replayed"] and trace(program, X).outputs.shape == (B, 4 << LAYERS)
