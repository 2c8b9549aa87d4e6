import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from meta_kernels import ShapeError, TensorSpec, UnsupportedOp, trace
from meta_kernels.tensors.trees import leaves
from symbolic import dims
from tests.harness import T, bf16, i64
from tests.tracing.eager import outcomes, traced_like_eager

B, S = dims("B S")
X = TensorSpec((B, S, 8), requires_grad=True)


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Dropout(0.1), nn.Linear(16, 4))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return torch.cat([x, x], 1) * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad[:, : x.shape[1]], torch.zeros(weight.shape, device=grad.device)


MODEL, WEIGHT = network(), torch.ones(8, requires_grad=True)
RNN, ATTENTION = nn.LSTM(8, 5, batch_first=True), nn.MultiheadAttention(8, 2, batch_first=True)


@pytest.mark.parametrize(
    "forward",
    [
        MODEL,
        lambda x: Doubled.apply(x, WEIGHT),
        lambda x: checkpoint(MODEL, x, use_reentrant=False),
        lambda x: checkpoint(MODEL, x, use_reentrant=True),
        lambda x: RNN(x)[0],
        lambda x: ATTENTION(x, x, x, need_weights=False)[0].contiguous(),
        lambda x: x.clone().transpose(0, 1)[0].mul_(2).contiguous(),
        lambda x: F.cross_entropy(x.flatten(0, 1), x.new_zeros(x.shape[0] * x.shape[1], dtype=i64)),
    ],
)
def test_backward(forward):
    def step(x):
        result = forward(x)
        result.sum().backward()
        return result, x.grad

    traced_like_eager(step, X)
    MODEL.zero_grad()


def test_autograd_grad_and_a_second_derivative():
    def fn(x):
        (first,) = torch.autograd.grad(MODEL(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().mean(), list(MODEL[0].parameters()))

    traced_like_eager(fn, X)


def test_a_gradient_that_is_not_summed_at_batch_1_is_guarded_only_where_that_shows():
    def gradient(x, take):
        token = torch.ones(1, 2, 8, requires_grad=True)
        joined = torch.cat([x, token.expand(x.shape[0], -1, -1)], 1)
        return take(torch.autograd.grad(joined.square().sum(), token)[0])

    assert not traced_like_eager(lambda x: gradient(x, torch.sum), X).guards
    report = trace(gradient, X, lambda found: found)
    assert [str(guard) for guard in report.guards] == ["B != 1"]
    assert report.at({"B": 1, "S": 3}).storage_offset == gradient(torch.ones(1, 3, 8), lambda g: g).storage_offset() > 0


@pytest.mark.parametrize("uses", [1, 2, 3])
@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("take", ["backward", "grad", "create_graph"])
def test_gradients_that_are_summed_in_place_keep_their_strides(uses, is_held, take):
    def fn(x):
        weight, x, held = torch.ones(8, 1, 3, 3, requires_grad=True), x.permute(0, 3, 1, 2), []
        for _ in range(uses):
            x = F.conv2d(x, weight, padding=1, groups=8)
            if is_held:
                x.grad_fn.register_hook(lambda grads, _: held.append(grads))
        if take == "backward":
            return x.sum().backward() or weight.grad
        return torch.autograd.grad(x.sum(), weight, create_graph=take == "create_graph")[0]

    want, got = outcomes(fn, T(2, 5, 5, 8))
    assert got == want and got is not None


def test_backward_ops_are_filed_under_their_forward_module():
    report = trace(lambda x: MODEL(x).sum().backward(), X)
    assert [step.origin.module for step in report.steps if step.origin.op == "aten.gelu_backward"] == ["Sequential.1"]


def test_autograds_own_refusals():
    with pytest.raises(ShapeError, match="scalar outputs"):
        trace(lambda x: x.exp().backward(), X)
    with pytest.raises(ShapeError, match="modified by an inplace"):
        trace(lambda x: x.exp().add_(1).sum().backward(), X)


def test_cpu_autocast():
    def fn(x):
        with torch.autocast("cpu", dtype=bf16):
            logits = MODEL(x)
            return logits, F.cross_entropy(logits[:, 0], x.new_zeros(x.shape[0], dtype=i64)), x @ x.mT

    traced_like_eager(fn, X)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_takes_what_cpu_autocast_has_made(kind, mode):
    linear, layer = nn.Linear(8, 4), kind(4, 6)

    def fn(x):
        with mode(), torch.autocast("cpu", dtype=bf16):
            return layer(linear(x))[0]

    traced_like_eager(fn, T(3, 5, 8), sizes=[{}])


def test_autocast_reaches_into_a_composite_in_inference_mode():
    def fn(x):
        with torch.inference_mode(), torch.autocast(x.device.type, dtype=bf16):
            return torch.cov(x)

    assert traced_like_eager(fn, T(3, 5), sizes=[{}]).outputs.dtype is bf16
    assert trace(fn, T(3, 5, device="cuda")).outputs.dtype is bf16
    with pytest.raises(ShapeError, match="two or fewer dimensions"):
        trace(fn, T(2, 3, 5))


@pytest.mark.parametrize("kind", [lambda: nn.Linear(3, 3), lambda: nn.LayerNorm(3)])
@pytest.mark.parametrize(
    "use",
    [
        lambda layer, x: layer(x).sum().backward(),
        lambda layer, x: layer(layer(x)),
        lambda layer, x: (x + layer.bias).sum().backward(),
        lambda layer, x: layer.weight.t().sum().backward(),
        lambda layer, x: torch.no_grad()(layer.weight.mul_)(2),
        lambda layer, x: torch.no_grad()(layer)(x),
    ],
)
def test_parameters_that_were_made_in_inference_mode_are_refused_where_eager_refuses_them(kind, use):
    with torch.inference_mode():
        real, traced = kind(), kind()
    try:
        use(real, torch.ones(2, 3))
    except RuntimeError:
        with pytest.raises(ShapeError):
            trace(lambda x: use(traced, x), T(B, 3))
    else:
        assert trace(lambda x: use(traced, x), T(B, 3)).holds({"B": 2})


def test_instance_norm_writes_its_statistics_as_an_op_in_place_does():
    def fn(x, mode):
        with mode():
            mean, variance = torch.zeros(3), torch.ones(3)
        F.instance_norm(x, mean, variance)
        return mean._version

    assert trace(fn, T(B, 3, 4), torch.no_grad).outputs == fn(torch.ones(2, 3, 4), torch.no_grad) == 1
    with pytest.raises(ShapeError, match="inference tensor"):
        trace(lambda x: fn(x, torch.inference_mode), T(B, 3, 4))


def test_a_check_in_a_composite_is_a_refusal_in_inference_mode():
    with torch.inference_mode(), pytest.raises(ShapeError, match="square"):
        trace(lambda x: torch.linalg.matrix_power(x, 2), T(3, 5))


def test_a_flag_in_a_buffer_is_read_in_inference_mode():
    flags = torch.tensor([True, False])
    with torch.inference_mode():
        assert trace(lambda: [bool(flag) for flag in flags]).outputs == [True, False]
        with pytest.raises(ShapeError, match="ambiguous"):
            trace(lambda: bool(flags))


def test_dropout_that_is_off_returns_its_input_in_inference_mode():
    def fn(x):
        with torch.inference_mode():
            same, made = F.dropout(x, 0.5, training=False), x + 1
            F.dropout(made, 0.5, training=False).unsqueeze_(0)
        return same.mul_(2), made, F.dropout(made, 0.5, training=False) is made

    traced_like_eager(fn, T(B, S))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.Adagrad])
@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"foreach": True}, {"fused": True}])
def test_optimizer_steps(device, kind, options):
    def step(x):
        model = network().to(device)
        is_barred = options.get("foreach") and kind is not torch.optim.SGD  # torch wants `capturable` there
        optimizer = kind(model.parameters(), lr=1e-3 if is_barred else torch.tensor(1e-3), **options)
        for _ in range(2):
            optimizer.zero_grad()
            model(x).mean().backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return norm, model[0].weight.grad

    report = trace(step, T(B, S, 8, device=device))
    assert report.outputs == (T(device=device), T(16, 8, device=device))
    assert not report.guards


def test_an_optimizer_from_outside_keeps_its_state():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(x):
        model(x).sum().backward()
        optimizer.step()
        return optimizer.state[model[0].weight]["exp_avg"]

    report = trace(step, T(B, 8, device="cuda"), device="cuda")
    assert report.outputs == T(16, 8, device="cuda")
    assert any(step.origin.op.startswith("aten._foreach") for step in report.steps)
    assert not optimizer.state
    assert model[0].weight.grad is None


class Widened(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return torch.cat([x * WEIGHT.detach(), torch.ones(x.shape, device=x.device)], -1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad[..., :8] * 2

    @staticmethod
    def jvp(ctx, tangent):
        return tangent.repeat_interleave(2, -1)


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.vmap,
        lambda fn: torch.func.grad(lambda x: fn(x).sum()),
        lambda fn: torch.func.vmap(torch.func.grad(lambda x: fn(x).sum())),
        lambda fn: lambda x: torch.func.jvp(fn, (x,), (x,)),
    ],
)
def test_a_custom_function_under_a_transform(transform):
    fn = transform(Widened.apply)
    traced_like_eager(fn, T(3, 5, 8), sizes=[{}])
    on_cuda = trace(transform(lambda x: Widened.apply(x.cpu()).cuda()), T(3, 5, 8, device="cuda")).outputs
    assert all(x.is_cuda for x in leaves(on_cuda))


@pytest.mark.parametrize(
    "fn",
    [
        torch.func.grad(lambda x: MODEL[:3](x).sum()),
        lambda x: torch.func.jvp(lambda y: y.sin() @ y.mT, (x,), (x,)),
        torch.func.vmap(lambda row: row.sin() @ row.t()),
        torch.func.vmap(torch.func.grad(lambda row: (row * WEIGHT).tanh().sum())),
    ],
)
def test_function_transforms(fn):
    traced_like_eager(fn, T(3, S, 8), sizes=[{"S": 2}, {"S": 5}])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_transform_may_be_the_first_to_meet_tensors_that_share_memory(requires_grad):
    whole = torch.ones(2, 8, requires_grad=requires_grad)
    part = whole.detach()[0]
    slopes = torch.func.vmap(torch.func.grad(lambda row: (row * part).tanh().sum() + whole.sum()))
    traced_like_eager(slopes, T(3, S, 8), sizes=[{"S": 2}, {"S": 5}])


def test_a_vectorized_jacobian_needs_known_sizes():
    def jacobian(x):
        return torch.autograd.functional.jacobian(lambda y: y.sin().sum((0, 1)), x, vectorize=True)

    traced_like_eager(jacobian, T(2, 3, 8), sizes=[{}])
    with pytest.raises(UnsupportedOp, match=r"needs known sizes.*torch\.func") as caught:
        trace(jacobian, T(B, S, 8))
    assert "ASSERT" not in str(caught.value)


def test_an_error_that_prints_hinted_sizes_says_so():
    def step(x):
        x.requires_grad_().exp().add_(1).sum().backward()

    with pytest.raises(ShapeError, match=r"(?s)inplace operation.*\[7, 4\].*an example: those where B == 7"):
        trace(step, T(B, 4), hints={"B": 7})


def test_a_deep_model_is_not_taken_for_a_loop():
    with torch.device("meta"):
        layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = nn.Sequential(*[layer] * 70)
    assert not trace(lambda x: model(x).sum().backward(), T(B, S, 8, device="cuda"), device="cuda").guards


@pytest.mark.parametrize("dtype", [torch.float32, None])
def test_a_weight_keeps_the_dtype_that_was_set_for_its_gradient(dtype):
    layer = nn.Linear(8, 8).bfloat16()
    layer.weight.grad_dtype = dtype

    def step(x):
        layer(x).sum().backward()
        return layer.weight.grad.dtype, layer.bias.grad.dtype, layer.weight.grad_dtype

    assert trace(step, T(B, 8, dtype=torch.bfloat16)).outputs == step(torch.ones(2, 8, dtype=torch.bfloat16))
