"""Composites that a trace answers whole, and whose results are views in eager."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from meta_kernels import ShapeError, trace
from symbolic import Dim, dims
from tests.harness import T
from tests.tracing.eager import outcomes, scale

B, S = dims("B S")

W, BIAS = torch.ones(4, 4), torch.ones(4)
RESULTS = [
    (lambda x: torch.inner(x, x), True),
    (lambda x: F.linear(x, W, BIAS), F.linear(torch.ones(2, 3, 4), W, BIAS)._is_view()),  # it differs by release
    (lambda x: F.linear(x, W), False),
    (lambda x: F.linear(x[0], W, BIAS), False),
    (lambda x: F.conv1d(x[0].mT, W[..., None]), True),
    (lambda x: F.conv1d(x.mT, W[..., None]), False),
    (lambda x: F.avg_pool1d(x, 2), True),
    (lambda x: F.max_pool1d(x, 2), False),
    (lambda x: F.layer_norm(x, [4]), False),
]


@pytest.mark.parametrize(("op", "is_view"), RESULTS)
@pytest.mark.parametrize(
    ("use", "refuses_views"),
    [
        (scale, True),
        (lambda y: scale(y[0]), True),
        (lambda y: scale(y.add_(1)), True),
        (lambda y: y.detach_(), True),
        (lambda y: scale(y.detach()), False),
        (lambda y: y.add_(1), False),
    ],
)
def test_a_composites_result_may_be_a_view_that_autograd_guards(op, is_view, use, refuses_views):
    def fn(x):
        with torch.no_grad():
            op(x)  # the second call is answered as a repeat
            y = op(x)
        return use(y)

    want, got = outcomes(fn, T(2, 3, 4))
    assert got == want and (got is None) == (is_view and refuses_views)


@pytest.mark.parametrize(("op", "is_view"), RESULTS)
def test_such_a_view_needs_no_guard_and_only_grad_mode_off_restricts_it(op, is_view):
    x = T(B, S, 4)
    assert trace(lambda x: scale(scale(op(x))), x).outputs.requires_grad
    with pytest.raises(ShapeError, match="returned a view") if is_view else contextlib.nullcontext():
        assert trace(lambda x: scale(torch.no_grad()(op)(x)), x).guards == trace(op, x).guards


def test_a_function_that_returns_such_a_view():
    def fn(op):
        return lambda x: checkpoint(op, x.requires_grad_(), use_reentrant=True).relu_()

    assert outcomes(fn(lambda x: F.avg_pool1d(x, 2)), T(2, 3, 4)) == (None, None)
    want, got = outcomes(fn(lambda x: F.linear(x, W)), T(2, 3, 4))
    assert got == want and got.requires_grad


@pytest.mark.parametrize(
    "op",
    [
        torch.no_grad()(torch.fft.ifft),
        torch.no_grad()(torch.fft.ihfft),
        torch.inference_mode()(lambda x: x.unsafe_split(1)[0]),
        torch.inference_mode()(lambda x: torch.unsafe_chunk(x, 2)[0]),
    ],
)
def test_views_that_no_schema_declares(op):
    assert outcomes(lambda x: scale(op(x)), T(2, 3, 4)) == (None, None)


def test_flatten_guards_the_size_that_would_make_it_a_view():
    def fn(x):
        return x.tensor_split(2, 2)[1].permute(2, 1, 0).flatten()

    assert trace(fn, T(3, B, 2)).at({"B": 1}).stride == fn(torch.ones(3, 1, 2)).stride()


def test_attention_takes_a_width_of_0():
    query = T(2, 2, 3, Dim("D", min=0), device="cuda")
    assert not trace(lambda q: F.scaled_dot_product_attention(q, q, q), query).requirements
