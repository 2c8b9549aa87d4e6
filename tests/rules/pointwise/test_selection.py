import math

import torch

from meta_kernels import TensorSpec, propagate
from symbolic import dims
from tests.harness import T, boolean, call, f16, f64, i8, i32, matches_eager

aten = torch.ops.aten

X, ROW, MASK = T(2, 3, order=(1, 0)), T(3), T(2, 1, dtype=boolean)

CALLS = [
    *[call("clamp", T(3, dtype=torch.uint8), *ends) for ends in ((-500, 500), (300, 400), (-5, -1))],
    *[call(name, T(3, dtype=torch.int8), end) for name in ("clamp_min", "clamp_max") for end in (-200, 200)],
    *[call(name, X, ROW) for name in ("maximum", "minimum", "fmax", "fmin", "heaviside")],
    *[call(name, X, ROW) for name in ("clamp.Tensor", "clamp_min.Tensor", "clamp_max.Tensor")],
    *[call(name, X, T(), out=T(0)) for name in ("clamp_min.Tensor_out", "clamp_max.Tensor_out")],
    call("clamp.Tensor", ROW, X, T(2, 1)),
    call("clamp.Tensor", X),
    call("clamp", X, 0, 1),
    call("clamp", T(3, dtype=i32), None, 0.5),
    call("clamp", T(3, dtype=i8), 300),
    call("clamp", X, math.nan),
    call("clamp", X),
    call("clamp_min", X, 0),
    call("clamp_min", X, 2 + 0j),
    call("clamp_max", X, 0.5),
    call("where.self", MASK, X, ROW),
    call("where.self", T(2, 3, dtype=boolean), X, T(dtype=f64)),
    call("where.self", T(dtype=boolean), X, T()),
    call("where.self", X, X, X),
    call("where.ScalarOther", MASK, X, 0.5),
    call("where.ScalarOther", MASK, T(3, dtype=f16), -1e9),
    call("where.ScalarOther", MASK, T(3, dtype=i8), 300),
    call("where.ScalarSelf", MASK, 1, X),
    call("where.Scalar", MASK, 1, 0.5),
    *[call(name, X, MASK, -math.inf) for name in ("masked_fill.Scalar", "masked_fill_.Scalar")],
    *[call(name, X, MASK, T()) for name in ("masked_fill.Tensor", "masked_fill_.Tensor")],
    call("masked_fill.Scalar", ROW, MASK, 1),
    call("masked_fill.Scalar", T(3, dtype=f16), MASK, -1e9),
    call("masked_fill.Tensor", X, MASK, T(1)),
    call("masked_fill_.Scalar", ROW, MASK, 1),
    call("masked_fill_.Scalar", TensorSpec((2, 3), stride=(0, 1)), MASK, 1),
]
test_eager = matches_eager(CALLS)


def test_masking_attention_scores_needs_no_condition():
    B, S = dims("B S")
    graph = torch.fx.symbolic_trace(lambda scores, mask: aten.masked_fill.Scalar(scores, mask, -math.inf))
    report = propagate(graph, T(B, 4, S, S), T(B, 1, 1, S, dtype=boolean))
    assert report.outputs == T(B, 4, S, S)
    assert not report.guards
    assert not report.requirements
