import pytest
import torch

from meta_kernels import infer
from symbolic import dims
from tests.harness import T, c64, call, f16, f32, f64, i32, i64, matches_eager

aten = torch.ops.aten

CALLS = [
    call("sum", T(2, 3)),
    call("sum", T(2, 3, dtype=i32), dtype=f64),
    call("sum.dim_IntList", T(2, 3, 4), [0, -1], True),
    call("sum.dim_IntList", T(2, 3, 4), [1], False, dtype=f16),
    call("sum.dim_IntList", T(2, 0, 4), None),
    call("sum.dim_IntList", T(2, 3), [], True),
    call("sum.dim_IntList", T(), [-1], True),
    call("sum.dim_IntList", T(2, 3), [1, -1]),
    call("sum.dim_IntList", T(2, 3), [2]),
    call("sum.IntList_out", T(2, 3, dtype=i32), [1], out=T(2)),
    call("prod", T(2, 3)),
    call("prod.dim_int", T(2, 3, 4), 1, True),
    call("nansum", T(2, 3, 4), [1], True),
    call("nansum", T(2, 3), dtype=c64),
    call("nansum.out", T(2, 3), [1], out=T(2, dtype=i64)),
    call("nansum.out", T(2, 3), [1], dtype=i64, out=T(2, dtype=i64)),
    call("var.correction_out", T(2, 3), [1], out=T(2, dtype=c64)),
    call("var.correction_out", T(2, 3), [1], out=T(2, dtype=f16)),
    call("std.correction_out", T(2, 3), out=T()),
    call("sum.dim_IntList", T(*[1] * 65), [0]),
    call("mean", T(2, 3)),
    call("mean", T(2, 3, dtype=i64), dtype=f32),
    call("mean.dim", T(2, 3, 4, 5), [-1, -2], True),
    call("mean.dim", T(2, 0), [1]),
    call("mean.out", T(2, 3), [1], out=T(2, dtype=f16)),
    call("mean.out", T(2, 3, dtype=i64), [1], out=T(2)),
    call("mean.dtype_out", T(2, 3), out=T(dtype=f64)),
    call("mean.dtype_out", T(2, 3, dtype=c64), out=T()),
    *[
        each
        for name in ("var", "std", "var_mean", "std_mean")
        for each in (call(f"{name}.correction", T(2, 3, 4), [0, 2], keepdim=True), call(f"{name}.correction", T(0, 3)))
    ],
    call("var.correction", T(2, 3), correction=0),
    call("logsumexp", T(2, 3, 4), [0, 2], False),
    call("logsumexp", T(2, 0), [1], True),
    call("logsumexp", T(2, 3), [], True),
    call("logsumexp", T(2, 3), []),
    call("logsumexp.out", T(2, 3), [1], out=T(2, dtype=f16)),
    call("trace", T(2, 3)),
    call("count_nonzero", T(2, 3)),
    call("count_nonzero", T(2, 3, 4), 1),
    call("count_nonzero.dim_IntList", T(2, 3, 4), [0, 1]),
    call("hash_tensor", T(2, 3, 4), [1], keepdim=True),
    call("hash_tensor", T(2, 3), mode=1),
    call("hash_tensor", T(2, 0)),
    call("hash_tensor", T(2, 0), [0]),
    call("hash_tensor", T(2, 0), [1]),
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize("op", [aten.sum.dim_IntList, aten.mean.dim, aten.logsumexp.default])
def test_a_reduction_of_a_permuted_tensor_is_contiguous(op):
    B, S = dims("B S", min=0)
    assert infer(op, T(B, S, 8, order=(2, 1, 0)), [1], True) == T(B, 1, 8)
