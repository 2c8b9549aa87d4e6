"""Recorded and replayed calls hold tensors, graphs and modules for as long as eager does."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from meta_kernels import TensorSpec, trace, virtual_gpu
from tests.device.replay.harness import compare
from tests.device.replay.layers import LAYERS, B, Calling, Layer, X

pytestmark = pytest.mark.usefixtures("eager_recording")


def test_a_module_with_a_class_of_its_own_is_freed():
    with virtual_gpu(), torch.no_grad():
        model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), nn.ReLU(), nn.Tanh()).cuda()
        for _ in range(6):
            model(torch.ones(2, 4, device="cuda"))
        held = weakref.ref(model[0])
        del model
        gc.collect()
        assert held() is None


def test_what_is_kept_for_later_runs_holds_no_model():
    model = nn.Sequential(*[Layer(index, lambda layer: 1) for index in range(LAYERS)])
    assert compare(model, X)["replayed"]
    held = [weakref.ref(model[1]), weakref.ref(model[1].linear.weight)]
    del model
    gc.collect()
    assert [each() for each in held] == [None, None]


@pytest.mark.parametrize("cut", [lambda x: x.detach(), lambda x: x.data])
def test_a_layer_that_detaches_its_input_lets_the_graph_before_it_go(cut):
    def peak(depth):
        model = nn.Sequential(*[Calling(lambda m, x: m.linear(cut(x)).sin().cos()) for _ in range(depth)])
        compare(step := lambda x: model(x).sum().backward(), TensorSpec((1 << 16, 4)))
        return trace(step, TensorSpec((1 << 16, 4))).memory().at({}).requested >> 20

    assert peak(LAYERS) == peak(3 * LAYERS)


def test_a_view_of_a_detached_input_has_no_gradient():
    layers = nn.ModuleList(Calling(lambda m, x: x.detach()[1:]) for _ in range(LAYERS))

    def program(x):
        y = x.exp()
        with torch.no_grad():
            return [layer(y).requires_grad for layer in layers]

    assert trace(program, TensorSpec((8, 4), requires_grad=True)).outputs == [False] * LAYERS


def in_a_dict(cache, x):
    cache["k"] = torch.cat([cache["k"], x])


def in_a_new_tuple(cache, x):
    cache["pair"] = torch.cat([cache["pair"][0], x]), None


def in_a_new_object(cache, x):
    cache["held"] = SimpleNamespace(unread=x.repeat(9, 1))


def with_the_old_id(cache, x):
    cache["k"] = None
    cache["k"] = x.repeat(2, 1)


@pytest.mark.parametrize("update", [in_a_dict, in_a_new_tuple, in_a_new_object, with_the_old_id])
def test_a_tensor_that_a_layer_drops_is_freed_there(update):
    layer = Calling(lambda m, x, cache: update(cache, x) or m.linear(x).sin())

    @torch.no_grad()
    def decode(x):
        cache = {"k": x.repeat(2, 1), "pair": (x.cos(), None), "held": SimpleNamespace(unread=x.sin())}
        for _ in range(8):
            x = layer(x, cache)

    assert not compare(decode, X)["replayed"]


@pytest.mark.parametrize("move", [nn.Module.cpu, nn.Module.half])
def test_a_weight_that_moves_under_a_live_graph_leaves_its_memory_only_to_a_saved_view(move):
    def program(x):
        layers = [nn.Sequential(nn.Conv1d(4, 4, 1), nn.Linear(4, 4), nn.ReLU()) for _ in range(LAYERS)]
        model = nn.Sequential(*layers).cuda()
        y = model(x)
        move(model)
        return y + 1

    assert compare(program, TensorSpec((B, 4, 4), device="cuda"))["replayed"]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_cached_cast_keeps_the_weight_of_a_model_that_is_dropped(mode):
    def program(x):
        model = nn.Sequential(*[nn.Sequential(nn.Linear(4, 4), nn.GELU()) for _ in range(LAYERS)])
        with mode(), torch.autocast("cpu", torch.bfloat16):
            y = model(x).detach()
            del model
            return y + 1

    assert compare(program, X)["replayed"]
