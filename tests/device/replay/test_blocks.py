"""What is replayed, what must not be, and when a trace starts again."""

import contextvars
import functools
import gc
import itertools
import math
import operator
import random
import sys
import threading
import warnings
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from meta_kernels import ShapeError, TensorSpec, trace, virtual_gpu
from symbolic import Dim
from tests.device.replay.harness import compare, counting, long_way
from tests.models import DECODER, TEXT, FirstOutput, from_config

pytestmark = pytest.mark.usefixtures("eager_recording")
B, S = Dim("B"), Dim("S")
X = TensorSpec((B, 4))
LAYERS = 6


class Layer(nn.Module):
    """It is as wide as `width(self)` says, so that a stale answer shows in a shape."""

    calls = 0

    def __init__(self, index, width):
        super().__init__()
        self.index, self.width, self.linear = index, width, nn.Linear(4, 4)

    def __float__(self):
        return self.index + 1.0

    def forward(self, x):
        return self.linear(x).sin().cos().repeat(1, self.width(self))


def stack(width, between=lambda: None):
    layers = [Layer(index, width) for index in range(LAYERS)]
    holder = nn.ModuleList(layers)

    def program(x):
        made = []
        for layer in holder:
            made.append(layer(x))
            between()
        return made

    return program


def widths(program, *args):
    return [y.shape[1] // 4 for y in program(*args)]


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


# Each gives a function whose results are 1, 2, 3 and so on.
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


def test_a_write_to_any_output_that_was_saved_is_refused():
    def program(x):
        for layer in layers:
            x, _, order = layer(x)
        order += 0
        x.sum().backward()

    class Sorting(Layer):
        def forward(self, x):
            values, order = self.linear(x).sort()
            return values + x, None, order

    layers = nn.ModuleList(Sorting(index, None) for index in range(LAYERS))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        trace(program, X)


def test_a_module_with_a_class_of_its_own_is_freed():
    with virtual_gpu(), torch.no_grad():
        model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), nn.ReLU(), nn.Tanh()).cuda()
        for _ in range(6):
            model(torch.ones(2, 4, device="cuda"))
        held = weakref.ref(model[0])
        del model
        gc.collect()
        assert held() is None


def test_layers_of_a_symbolic_width_leave_it_open():
    class Scaled(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(width))

        def forward(self, x):
            return (x * self.weight).sin().cos()

    def program(x):
        return nn.Sequential(*[Scaled(x.shape[1]) for _ in range(LAYERS)])(x)

    assert compare(program, TensorSpec((B, S)))["replayed"] and not trace(program, TensorSpec((B, S))).guards


def test_a_hook_that_writes_what_is_still_saved_is_refused():
    class Twice(Layer):
        def forward(self, x):
            return self.linear(x.sin() @ self.linear.weight.detach())

    def update(weight):
        with torch.no_grad():
            weight.add_(weight.grad)

    model = nn.Sequential(*[Twice(index, None) for index in range(LAYERS)])
    model[4].linear.weight.register_post_accumulate_grad_hook(update)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        trace(lambda x: model(x).sum().backward(), X)


def test_a_later_layer_that_fails_is_named():
    model = nn.Sequential(*[Layer(index, lambda layer: 1) for index in range(LAYERS)])
    model[4].linear.double()
    with pytest.raises(ShapeError) as raised:
        trace(model, X)
    assert raised.value.origin.module == "4.linear"


def test_a_tracer_of_lines_sees_every_layer():
    calls, before = [], sys.gettrace()
    sys.settrace(lambda frame, event, value: calls.append(0) if frame.f_code is Layer.forward.__code__ else None)
    try:
        trace(stack(lambda layer: 1), X)
    finally:
        sys.settrace(before)
    assert len(calls) == LAYERS


def test_what_is_kept_for_later_runs_holds_no_model():
    model = nn.Sequential(*[Layer(index, lambda layer: 1) for index in range(LAYERS)])
    assert compare(model, X)["replayed"]
    held = [weakref.ref(model[1]), weakref.ref(model[1].linear.weight)]
    del model
    gc.collect()
    assert [each() for each in held] == [None, None]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)

    def forward(self, x):
        return x + F.dropout(self.norm(self.linear(x))).tanh()


GRAD, NODE_OF = torch.autograd.grad, operator.attrgetter("grad_fn")  # a trace cannot foresee these by their names


def swallowing(work):
    try:
        work()
    except BaseException:
        return "caught"


@pytest.mark.parametrize(
    ("end", "runs"),
    [
        (lambda y, x: y.sum().backward(), 1),
        (lambda y, x: [y.sum().backward(retain_graph=True), y.sum().backward()], 1),
        (lambda y, x: GRAD(y.sum(), x, create_graph=True)[0].sum().backward(), 2),
        (lambda y, x: swallowing(lambda: GRAD(y.sum(), x)), 2),
        (lambda y, x: NODE_OF(y).name(), 2),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_trace_starts_again_only_for_the_real_graph(end, runs, device):
    model = nn.Sequential(*[Residual() for _ in range(LAYERS)])
    x = TensorSpec((B, 4), device=device, requires_grad=True)
    compare(lambda x: end(model(x), x), x, device=device)
    with counting() as made:
        trace(lambda x: end(model(x), x), x, device=device)
    assert len(made) == runs and made[0]["replayed"] >= LAYERS - 3


def test_a_run_that_starts_again_leaves_one_set_of_outputs():
    model, shapes = nn.Sequential(*[Residual() for _ in range(LAYERS)]), []

    def program(x):
        shapes.append(x.ndim)
        return NODE_OF(model(x)).name()

    with counting() as made:
        assert trace(program, X).outputs == "AddBackward0"
    assert (shapes, len(made)) == ([2], 2)


def test_a_program_that_could_not_start_again_keeps_its_graphs():
    model, numbers = nn.Sequential(*[Residual() for _ in range(LAYERS)]), (n for n in range(9))
    assert trace(lambda x: (next(numbers), NODE_OF(model(x)).name()), X).outputs == (0, "AddBackward0")


def test_a_leaf_that_a_layer_makes_gives_its_output_a_gradient():
    class Fresh(Layer):
        def forward(self, x):
            return (x + torch.ones(4, requires_grad=True)).sin().cos()

    layers = nn.ModuleList(Fresh(index, None) for index in range(LAYERS))
    assert trace(lambda x: [layer(x).requires_grad for layer in layers], X).outputs == [True] * LAYERS


def test_a_watch_leaves_nothing_behind():
    before = dict(globals())
    compare(stack(lambda layer: getattr(layer, "absent", 1)), X)
    assert globals() == before and (not hasattr(sys, "monitoring") or sys.monitoring.get_tool(4) is None)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("family", "config"), [("Llama", DECODER), ("Bert", TEXT)])
def test_a_librarys_training_steps(family, config, device):
    model = FirstOutput(from_config(family, **config | {"num_hidden_layers": 4})().train())

    def steps(ids):
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            with torch.autocast(device, torch.bfloat16):
                loss = model(ids).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    assert compare(steps, TensorSpec((B, S), torch.int64, device), device=device)["replayed"] >= 5


def on_virtual_gpu(program, **options):
    with virtual_gpu("A100", **options) as gpu, torch.no_grad():
        result = program(nn.Sequential(*[Residual() for _ in range(LAYERS)]).cuda())
        return result, torch.cuda.memory_stats(), torch.cuda.get_rng_state().tolist(), gpu.memory().by_kind


def test_the_virtual_gpu_counts_the_same():
    def program(model):
        return [model(torch.ones(rows, 4, device="cuda")).shape for rows in (8, 8, 100_000, 8, 100_000)]

    with counting() as runs:
        short = on_virtual_gpu(program)
    with long_way():
        assert on_virtual_gpu(program) == short and runs[0]["replayed"] > 3 * LAYERS


def test_memory_runs_out_inside_the_layer():
    def program(model):
        kept = []
        with pytest.raises(torch.OutOfMemoryError) as raised:
            while True:
                kept.append(model(torch.ones(1 << 22, 4, device="cuda")))
        return len(kept), [entry.name for entry in raised.traceback if entry.path.name == "test_blocks.py"]

    with counting() as runs:
        short = on_virtual_gpu(program, capacity="2GiB")
    with long_way():
        assert on_virtual_gpu(program, capacity="2GiB") == short and runs[0]["replayed"]


def test_a_layer_that_draws_on_the_host_draws_each_time():
    def count():
        torch.manual_seed(0)
        program = stack(lambda layer: 1 + bool(torch.rand(()) < 0.5))
        with torch.no_grad():
            return [widths(program, torch.ones(2, 4)) for _ in range(3)]

    with virtual_gpu():
        short = count()
    with long_way(), virtual_gpu():
        assert count() == short and len(set(map(tuple, short))) > 1


def test_two_inputs_get_the_view_that_came_in_as_the_gradient():
    """Autograd adds to no view in place, which shows in the stride of a dimension of size 1."""

    class Shift(nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = nn.Parameter(torch.ones(8))

        def forward(self, x, side):
            return x + (x + side) + self.bias

    layers = nn.ModuleList(Shift() for _ in range(LAYERS))

    def step(x):
        side = x.cos()
        for layer in layers:
            x = layer(x, side)
        x.transpose(0, 1).contiguous().tanh().sum().backward()

    assert compare(step, TensorSpec((1, 4, 8), requires_grad=True))["replayed"]


class Calling(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.linear = body, nn.Linear(4, 4)

    def forward(self, *args):
        return self.body(self, *args)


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


def test_the_copy_that_retain_grad_makes_belongs_to_the_layer():
    layers = nn.ModuleList(Calling(lambda m, x: m.linear(x).sin()) for _ in range(LAYERS))

    def program(x):
        kept = []
        for layer in layers:
            kept.append(x := layer(x))
            x.retain_grad()
        x.sum().backward()

    with counting() as runs:
        lines = {step.origin.code for step in trace(program, X).steps if step.origin.op == "aten.clone"}
    assert runs[-1]["replayed"] and len(lines) == 1 and "sin()" in lines.pop()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_cached_cast_keeps_the_weight_of_a_model_that_is_dropped(mode):
    def program(x):
        model = nn.Sequential(*[nn.Sequential(nn.Linear(4, 4), nn.GELU()) for _ in range(LAYERS)])
        with mode(), torch.autocast("cpu", torch.bfloat16):
            y = model(x).detach()
            del model
            return y + 1

    assert compare(program, X)["replayed"]
