import torch

from meta_kernels import infer
from symbolic import dims
from tests.harness import T, call, i64, matches_eager

CALLS = [
    call("sort", T(2, 3, 4), 1, True),
    call("sort", T()),
    call("sort", T(2, 0)),
    call("sort.stable", T(2, 1, 4), stable=True, dim=0),
    call("sort.stable", T(2, 3), stable=None),
    call("topk", T(2, 5, 4), 3, 1, True, True),
    call("topk", T(2, 3), 0),
    call("topk", T(), 1),
    call("topk", T(), 0),
    call("topk", T(2, 3), 4),
    call("searchsorted.Tensor", T(5), T(2, 3)),
    call("searchsorted.Tensor", T(2, 5), T(2, 3), out_int32=True, side="right"),
    call("searchsorted.Tensor", T(5), T(3), sorter=T(5, dtype=i64)).without("cuda"),  # it reads the sorter
    call("searchsorted.Tensor", T(5), T(3), right=True, side="left"),
    call("searchsorted.Tensor", T(5), T(3), side="middle"),
    call("searchsorted.Tensor", T(2, 5), T()),
    call("searchsorted.Scalar", T(5), 2),
    call("searchsorted.Scalar", T(5), 1j),
    call("bucketize.Tensor", T(2, 3), T(5), right=True),
    call("bucketize.Tensor", T(2, 3), T(2, 5)),
    call("bucketize.Scalar", 0.5, T(5), out_int32=True),
    call("isin.Tensor_Tensor", T(4, 5), T(3), invert=True),
    call("isin.Tensor_Tensor", T(2, 3), T(40)).without("cuda"),  # it finds the distinct elements
    call("isin.Tensor_Scalar", T(2, 3), 2),
    call("isin.Tensor_Scalar", T(2, 3), True),
    call("isin.Scalar_Tensor", 2.5, T(3)),
]
test_eager = matches_eager(CALLS)


def test_k_may_be_a_size():
    B, S = dims("B S")
    values, indices = infer(torch.ops.aten.topk.default, T(B, 2 * S), S)
    assert (values, indices) == (T(B, S), T(B, S, dtype=i64))
