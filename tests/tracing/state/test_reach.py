"""State is put back by whatever way the program gets at it."""

import collections
import functools
import sys
import tempfile
import types
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

from meta_kernels import trace
from tests.tracing.state.test_positions import Counter

CALLS = 0


def by_descriptor(counter, make):
    owner = type("Owner", (), {"value": make(lambda self: counter.step())})
    return lambda: owner().value


def by_dispatch(counter):
    dispatch = functools.singledispatch(len)
    dispatch.register(int, lambda n: counter.step())
    return lambda: dispatch(0)


def by_holder(holder, find):
    return lambda: find(holder).step()


@pytest.mark.parametrize(
    "make",
    [
        lambda counter: by_holder({counter: 0}, min),
        lambda counter: by_holder(frozenset([counter]), min),
        lambda counter: by_holder(collections.defaultdict(lambda: counter), lambda held: held[0]),
        lambda counter: by_holder(types.MappingProxyType({0: counter}), lambda held: held[0]),
        lambda counter: by_holder(weakref.WeakValueDictionary({0: counter}), lambda held: held[0]),
        lambda counter: by_descriptor(counter, property),
        lambda counter: by_descriptor(counter, functools.cached_property),
        by_dispatch,
    ],
)
def test_an_object_behind_a_holder(make):
    step = make(counter := Counter())
    assert (trace(step).outputs, counter.count) == (1, 0)


def test_globals_by_a_string_or_an_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_state", own := types.ModuleType("own_state"))
    own.__file__, own.calls = __file__, 0

    def step():
        import own_state

        own_state.calls += 1
        globals()["CALLS"] += 1

    trace(step)
    assert (own.calls, CALLS) == (0, 0)


def test_a_monkey_patch():
    relu = torch.nn.functional.relu

    def step():
        torch.nn.functional.relu = torch.tanh
        nn.Linear.is_patched = True

    trace(step)
    assert torch.nn.functional.relu is relu and not hasattr(nn.Linear, "is_patched")


def test_a_module_that_is_changed_past_its_setters():
    model = nn.Sequential(layer := nn.Linear(2, 2))
    weight = layer.weight

    def step():
        model._modules["0"] = nn.Identity()
        layer._parameters["weight"] = weight * 2
        layer._non_persistent_buffers_set.add("bias")
        vars(layer)["in_features"] = 3

    trace(step)
    assert model[0] is layer and layer.weight is weight
    assert (layer.in_features, layer._non_persistent_buffers_set) == (2, set())


def test_a_parametrization_that_is_removed():
    layer = parametrizations.weight_norm(nn.Linear(2, 3))
    trace(lambda: parametrize.remove_parametrizations(layer, "weight").bias)
    assert parametrize.is_parametrized(layer) and layer(torch.ones(2)).shape == (3,)


def test_the_class_of_a_plain_object():
    counter = Counter()
    trace(lambda: setattr(counter, "__class__", type("Other", (Counter,), {})))
    assert type(counter) is Counter


def test_the_position_of_a_file_that_is_read():
    with tempfile.TemporaryFile() as file:
        file.write(b"ab")
        file.flush()
        file.seek(0)
        assert trace(lambda: file.read(1)).outputs == b"a" and file.tell() == 0
        trace(lambda: file.write(b"cde"))
        assert file.tell() == 3
