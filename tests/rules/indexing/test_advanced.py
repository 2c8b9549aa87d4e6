import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, infer
from symbolic import Dim, dims
from tests.harness import T, boolean, call, f64, i16, i32, i64, matches_eager, u8
from tests.harness.checks import run

aten = torch.ops.aten


def I(*shape, **options):  # noqa: E743
    return T(*shape, dtype=i64, **options)


def M(*shape, **options):
    return T(*shape, dtype=boolean, **options)


def by_values(masked):
    # A dry run cannot count a mask.
    return masked.without("cuda")


CALLS = [
    call("index.Tensor", T(5, 3), [I(4)]),
    call("index.Tensor", T(5, 3), [I()]),
    call("index.Tensor", T(5, 3, 2, order=(2, 0, 1)), [None, I(4, 6, order=(1, 0))]),
    call("index.Tensor", T(5, 3, 2, 7), [I(4, 1), None, I(6)]),
    call("index.Tensor", T(5, 3, 2, 7, order=(0, 2, 3, 1)), [None, None, I(4, 1), I(6)]),
    call("index.Tensor", T(5, 1, 2, 7, order=(3, 2, 1, 0)), [None, I(1, 4), T(6, 1, dtype=i32)]),
    call("index.Tensor", T(5, 3, 2), [I(4, 6, order=(1, 0)), I(4, 6)]),
    call("index.Tensor", T(5, 3, 2), [I(4, 1, 1), T(6, 7, dtype=i32, order=(1, 0))]),
    by_values(call("index.Tensor", T(5, 3, 2), [torch.eye(5, 3, dtype=boolean)])),
    by_values(call("index.Tensor", T(5, 3, 2, order=(2, 1, 0)), [None, torch.tensor([1, 0, 1], dtype=u8)])),
    # Whether another index broadcasts with the mask depends on its count.
    by_values(call("index.Tensor", T(5, 3, 2), [torch.tensor([1, 0, 1, 1, 0]).bool(), None, I(1)])).without("shape"),
    by_values(call("index.Tensor_out", T(5, 3), [M(5)], out=T(0))),
    call("index.Tensor", T(0, 3), [I(0)]),
    call("index.Tensor", T(5, 3), [M(4)]),
    # A dry run cannot count a mask.
    call("index.Tensor", T(5, 3), [M(5, 3), I(1)]).without("cuda"),
    call("index.Tensor", T(5, 3), [I(2), I(3)]),
    call("index.Tensor", T(5), [I(2), I(2)]),
    call("index.Tensor", T(5), [T(2, dtype=i16)]),
    call("index.Tensor", T(5), []),
    call("_unsafe_index.Tensor", T(5, 3), [None, I(4, 2)]),
    call("_unsafe_index.Tensor", T(5, 3), [M(5)]),
    call("_unsafe_masked_index", T(5, 3), M(4, 1), [I(4)], 2),
    call("_unsafe_masked_index", T(0, 3), M(4, 1), [I(4)], 2),
    call("_unsafe_masked_index_put_accumulate", T(5, 3), M(4, 1), [I(4)], T(4, 3)),
    call("_unsafe_masked_index_put_accumulate", T(0, 3), M(4, 1), [I(4)], T(4, 3)),
    call("index_put", T(5, 3), [I(4)], T(4, 3)),
    call("index_put", T(5, 3, 2), [I(4), None, I(6, 1)], T(3), True),
    # Whether other values fit depends on how many elements the mask picks.
    call("index_put", T(5, 3), [M(5)], T()).without("cuda", "shape"),
    call("index_put", T(5, 3), [M(5)], T(1, 1, 1, dtype=f64)).without("cuda", "shape"),
    call("index_put", T(5, 3, device="cuda"), [M(5, device="cuda")], T(1, dtype=f64)),
    # These two depend on the mask's count as well.
    call("index_put", T(5, 3), [T(5, dtype=u8)], T()).without("cuda"),
    call("index_put", T(5, 3), [M(5)], T(3), True).without("cuda", "shape"),
    call("index_put", T(5, 3), [I(4)], T(2, 3)),
    call("index_put_", TensorSpec((5, 3), stride=(0, 1)), [I(4)], T(3)),
    call("_unsafe_index_put", T(5, 3), [None, I(4)], T(5, 4)),
    call("_index_put_impl", T(5, 3), [I(4)], T(1, 3), True, True),
    call("_index_put_impl_", T(5, 3), [I(4)], T(4, 3)),
]
test_eager = matches_eager(CALLS)


def test_a_mask_picks_at_most_its_own_number_of_elements():
    B, S = dims("B S")
    count, width = infer(aten.index.Tensor, T(B, S, 8), [M(B, S)]).shape
    assert (count.low, count.limit, width) == (0, B * S, 8)


def test_indexing_a_transposed_tensor_needs_no_guard():
    B, S, N = dims("B S N")
    picking = call("index.Tensor", T(B, S, 8, order=(1, 0, 2)), [None, None, I(N)])
    report = run(picking, picking.tensors)
    assert report.outputs.shape == (B, S, N)
    assert not report.guards and not report.requirements


def test_writing_through_a_mask_needs_no_guard():
    B, S = dims("B S")
    writing = call("index_put", T(B, S, 4), [M(B)], T(S, 1))
    assert not run(writing, writing.tensors).guards


def test_an_empty_dimension_takes_only_an_empty_index():
    with pytest.raises(ShapeError, match="out of bounds for a dimension of size 0"):
        infer(aten.index.Tensor, T(0, 3), [I(2)])
    picking = call("index.Tensor", T(Dim("N", min=0), 3), [I(2)])
    report = run(picking, picking.tensors)
    assert report.holds({"N": 1}) and not report.holds({"N": 0})
