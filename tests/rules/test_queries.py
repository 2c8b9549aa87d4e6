import math

import pytest
import torch

from meta_kernels import infer
from symbolic.bounds import bounds
from tests.harness import T, call, i8, i64, matches_eager, u8

aten = torch.ops.aten

SPARSE = ("indices", "values", "crow_indices", "col_indices", "ccol_indices", "row_indices", "is_coalesced")
WHOLE = ("sym_size", "size", "sym_stride", "stride", "sym_numel", "numel", "sym_storage_offset", "storage_offset")

CALLS = [
    *[call(f"{name}.int", x, -1) for name in ("sym_size", "size", "sym_stride", "stride") for x in (T(2, 3), T())],
    *[call(name, T(2, 3)) for name in (*WHOLE, "dim", "dense_dim", "sparse_dim", "is_contiguous", "is_pinned")],
    *[call(name, T(2, 3, 4, 5), torch.channels_last) for name in ("sym_is_contiguous", "is_contiguous.memory_format")],
    *[
        call(name, T(2, 3), other)
        for name in ("is_same_size", "is_set_to", "_has_same_storage_numel", "equal", "allclose")
        for other in (T(2, 3), T(3))
    ],
    call("allclose", T(2), T(2), -1.0),
    *[call(name, x) for name in ("_local_scalar_dense", "item", "is_nonzero") for x in (T(), T(1, 1), T(2), T(0))],
    *[call(name, T(2, 3)) for name in (*SPARSE, "_indices", "_values", "_nnz")],
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize(("dtype", "limits"), [(u8, (0, 255)), (i8, (-128, 127)), (i64, (-math.inf, math.inf))])
def test_an_item_has_the_bounds_of_its_dtype(dtype, limits):
    assert bounds(infer(aten.item.default, T(dtype=dtype))) == limits


def test_shapes_alone_can_settle_equal():
    assert infer(aten.equal.default, T(2), T(3)) is False
    assert infer(aten.equal.default, T(0), T(0)) is True
