"""What a replayed call gives and refuses, and when a trace starts again."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from meta_kernels import ShapeError, TensorSpec, trace, virtual_gpu
from tests.device.replay.harness import compare, counting, long_way
from tests.device.replay.layers import LAYERS, B, Calling, Layer, S, X, stack, widths
from tests.models import DECODER, TEXT, FirstOutput, from_config

pytestmark = pytest.mark.usefixtures("eager_recording")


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
