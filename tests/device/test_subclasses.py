import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.bias import causal_lower_right
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_map_only

from meta_kernels import ShapeError, SubclassSpec, TensorSpec, UnsupportedOp, infer, trace
from meta_kernels.testing import verify
from symbolic import dims
from tests.device.subclassed import like_eager
from tests.harness import T

B, S = dims("B S")
SIZES = ({"B": 1, "S": 4}, {"B": 3, "S": 2})


class Tagged(torch.Tensor):
    pass


class Wide(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result.double() if func is torch.Tensor.mul else result


class Repeating(torch.Tensor):
    """Its attributes have the names of a spec tensor's own."""

    def __new__(cls, data, times):
        tensor = super().__new__(cls, data)
        tensor.spec = tensor.owner = times
        return tensor

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            return result.repeat(1, 1, args[1].spec) if func is F.linear else result


class Marked(nn.Parameter):
    def __new__(cls, data):
        return torch.Tensor._make_subclass(cls, data, True)


class Opaque(torch.Tensor):
    """A wrapper that does not say how to open it."""

    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), dtype=inner.dtype, device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, op(*args, **kwargs))


class Intercepting(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return super().__torch_dispatch__(op, types, args, kwargs)


def pair(*shape):
    return TwoTensor(torch.ones(shape), torch.ones(shape))


def training(layer):
    def step(x):
        layer.zero_grad()
        (result := layer(x)).sum().backward()
        optimizer = torch.optim.AdamW(layer.parameters())
        optimizer.step()
        return result, layer.weight.grad, optimizer.state[layer.weight]["exp_avg"]

    return step


def with_weight(convert):
    layer = nn.Linear(4, 6)
    layer.weight = nn.Parameter(convert(layer.weight.detach()))
    return layer


def in_place(x):
    y = x.clone().as_subclass(Tagged)
    assert y.add_(1).transpose_(0, 2) is y
    y[0] = 2
    return y, y.is_contiguous(), y.numel(), type(y) is Tagged


def gradient_through(convert):
    def program(x):
        x = x.clone().requires_grad_()
        convert(x).sin().square().sum().backward()
        return x.grad

    return program


WIDE, REPEATING, PAIR = torch.ones(4).as_subclass(Wide), Repeating(torch.ones(3, 4), 2), pair(4)
OPAQUE = Opaque(torch.ones(4))
PROGRAMS = {
    "as_subclass": lambda x: (x.as_subclass(Tagged) + 1).mT,
    "back to plain": lambda x: x.as_subclass(Tagged).softmax(-1).as_subclass(torch.Tensor),
    "constructor": lambda x: torch.cat([Tagged(x), x]).reshape(-1, 2).chunk(2, 1),
    "constructor from a list": lambda x: Tagged([1.0, 2.0, 3.0, 4.0]) * x,
    "from outside": lambda x: WIDE.mul(x),
    "attributes from outside": lambda x: F.linear(x, REPEATING),
    "attributes": lambda x: F.linear(x, Repeating(x.new_ones(5, 4), 3)),
    "in place": in_place,
    "layers": lambda x: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)(x.as_subclass(Tagged)),
    "gradient": gradient_through(lambda x: x.as_subclass(Tagged)),
    "function that is known by its name": lambda x: F.scaled_dot_product_attention(
        x[None, :, :2], x[None], x[None], causal_lower_right(2, x.shape[1])
    ),
    "copy": lambda x: copy.deepcopy(pair(3)),
    "parameter": training(with_weight(lambda x: x.as_subclass(Tagged))),
    "parameter's class": lambda x: x * Marked(x.new_ones(4)),
    "wrapper from outside": lambda x: (x * PAIR).transpose(0, 1).contiguous().flatten(1),
    "wrapper": lambda x: F.layer_norm(TwoTensor(x, x + 1), (4,)).half()[:, :1],
    "wrapper in a wrapper": lambda x: TwoTensor(TwoTensor(x, x), TwoTensor(x, x)).sum(1),
    "wrapper as a parameter": training(with_weight(lambda x: TwoTensor(x, x.clone()))),
    "wrapper that is moved": lambda x: with_weight(lambda x: TwoTensor(x, x.clone())).double()(x.double()),
    "wrapper that cannot be opened": lambda x: (Opaque(x) @ x.mT).inner,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_subclass_runs_its_own_code(name):
    like_eager(PROGRAMS[name], T(B, S, 4), sizes=SIZES)


def test_the_report_shows_the_class_and_the_inner_tensors():
    report = trace(lambda x: x * PAIR, T(B, 4))
    assert report.outputs == SubclassSpec(T(B, 4), TwoTensor, {"a": T(B, 4), "b": T(B, 4)})
    assert repr(report.at({"B": 2})) == "TwoTensor(float32[2, 4], a=float32[2, 4], b=float32[2, 4])"
    assert report.outputs.outer == T(B, 4) != report.outputs
    assert pickle.loads(pickle.dumps(report.at({"B": 2}))) == report.at({"B": 2})
    assert not report.guards


def test_an_instance_is_an_input():
    assert trace(torch.mul, WIDE, T(B, 1)).outputs == SubclassSpec(T(B, 4), Wide, {})
    assert trace(torch.mul, PAIR, T(B, 1)).outputs.inner["b"] == T(B, 4)
    assert verify(torch.mul, PAIR, T(B, 1)).status == "proved"
    assert verify(torch.mul, PAIR, T(B)).status == "refuted"


def test_a_wrapper_on_a_gpu():
    layer = with_weight(lambda x: TwoTensor(x, x.clone()))
    _, gradient, _ = trace(lambda x: training(layer.cuda())(x), T(B, 4, device="cuda")).outputs
    assert gradient.outer == gradient.inner["a"] == T(6, 4, device="cuda")
    assert type(layer.weight) is TwoTensor and layer.weight.grad is None and layer.weight.a.is_cpu


def test_a_failure_inside_a_wrapper_is_a_shape_error():
    with pytest.raises(ShapeError, match=r"aten\.mul"):
        trace(lambda x: x * PAIR, T(B, 3))


@pytest.mark.parametrize(
    "program",
    [lambda x: x * OPAQUE, lambda x: x.as_subclass(Intercepting) + 1],
)
def test_one_that_cannot_be_opened_is_unsupported(program):
    with pytest.raises(UnsupportedOp, match="cannot be opened"):
        trace(program, T(B, 4))
    assert verify(program, T(B, 4)).status == "unknown"


def test_a_wrapper_is_never_read_as_a_dense_tensor():
    result = trace(torch.sin, PAIR).outputs
    for call in (
        lambda: TensorSpec.from_tensor(PAIR),
        lambda: infer(torch.ops.aten.sin.default, PAIR),
        lambda: infer(torch.ops.aten.sin.default, result),
        lambda: trace(torch.sin, result),
    ):
        with pytest.raises(UnsupportedOp, match="TwoTensor"):
            call()


def test_constructors_work_as_before_after_a_trace():
    trace(PROGRAMS["constructor"], T(B, S, 4))
    assert "__new__" not in vars(torch.Tensor)
    assert Tagged([1.0, 2.0]).tolist() == torch.Tensor([1, 2]).tolist() == [1, 2]


def jagged(x):
    return torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 1, 2, x.shape[0]], device=x.device))


class JaggedBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, rows):
        q, k, v = (x.unflatten(-1, (2, 8)).transpose(1, 2) for x in self.project(self.norm(rows)).chunk(3, -1))
        if not rows.is_cuda:  # there the math kernel takes only contiguous rows
            q, k, v = (x.transpose(1, 2).contiguous().transpose(1, 2) for x in (q, k, v))
        return rows + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(-2))


def jagged_training(x):
    block = JaggedBlock().to(x.device, x.dtype)
    (result := block(jagged(x))).values().sum().backward()
    return result, block.project.weight.grad


ROWS = torch.nested.nested_tensor([torch.ones(2, 16), torch.ones(5, 16)], layout=torch.jagged)
JAGGED = {
    "layers": lambda x: F.gelu(F.linear(jagged(x), torch.ones(3, 16))),
    "attention block": jagged_training,
    "reductions": lambda x: (jagged(x).sum(1), jagged(x).mean(-1, keepdim=True), jagged(x).softmax(-1)),
    "padding": lambda x: jagged(x).to_padded_tensor(0.0, (3, x.shape[0], 16)),
    "from a list": lambda x: torch.nested.as_nested_tensor([x, x[:2]], layout=torch.jagged).relu(),
    "copied from a list": lambda x: torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged) * 2,
    "from outside": lambda x: ROWS @ x.mT,
    "from outside, apart": lambda x: (ROWS * x[0]).unbind(),
    "apart": lambda x: jagged(x).unbind(),
    "padded to the longest": lambda x: torch.nested.to_padded_tensor(ROWS + x[0], 0.0),
    "embedding": lambda x: nn.Embedding(4, 5)(jagged(x.new_ones(x.shape[0], dtype=torch.long))),
    "joined": lambda x: torch.cat([rows := jagged(x), rows], -1).unsqueeze(2).transpose(1, 2),
    "products": lambda x: (rows := jagged(x)).mT @ rows,
    "broadcast over the batch": lambda x: jagged(x) + x.new_ones(3, 1, 16),
}


@pytest.mark.parametrize("name", JAGGED)
def test_jagged_tensors(name):
    like_eager(JAGGED[name], T(S, 16), sizes=({"S": 3}, {"S": 9}))


def test_a_ragged_size_depends_on_values():
    report = trace(
        lambda x, offsets: torch.nested.nested_tensor_from_jagged(x, offsets) * 2, T(S, 4), T(B + 1, dtype=torch.int64)
    )
    (ragged,) = report.unknowns
    assert report.outputs.shape == (B, ragged, 4)
    assert report.outputs.inner == {"_values": T(S, 4), "_offsets": T(B + 1, dtype=torch.int64)}


def test_rows_of_different_offsets_do_not_add():
    assert verify(lambda x: jagged(x) + jagged(x), T(S + 2, 4)).status == "refuted"


@pytest.mark.parametrize(("dtype", "kernel"), [(torch.bfloat16, "flash"), (torch.float32, "efficient")])
def test_jagged_attention_on_a_gpu(dtype, kernel):
    report = trace(jagged_training, T(S, 16, dtype=dtype, device="cuda"))
    assert report.outputs[0].inner["_values"].shape == (S, 16)
    assert {f"aten._{kernel}_attention_{side}" for side in ("forward", "backward")} <= {
        x.origin.op for x in report.steps
    }


def test_an_instance_is_printed_as_its_spec():
    assert trace(lambda x: repr(x.as_subclass(Tagged)), T(B)).outputs == "Tagged(float32[B])"


def test_a_deep_copy_needs_new_empty():
    with pytest.raises(RuntimeError, match="new_empty"):
        copy.deepcopy(torch.ones(2).as_subclass(Tagged))
    with pytest.raises(ShapeError, match="new_empty"):
        trace(lambda x: copy.deepcopy(x.as_subclass(Tagged)), T(B))
