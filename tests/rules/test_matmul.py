import pytest
import torch

from meta_kernels import ShapeError, infer
from symbolic import dims
from tests.harness import T, call, f64, matches_eager

aten = torch.ops.aten

CALLS = [
    call("mm", T(2, 3), T(3, 4)),
    call("mm", T(2, 0), T(0, 4)),
    call("mm", T(2, 3), T(3, 4, dtype=f64)),
    call("addmm", T(4), T(2, 3), T(3, 4), beta=0.5),
    call("bmm", T(5, 2, 3), T(5, 3, 4)),
]
test_eager = matches_eager(CALLS)


def test_the_error_names_the_op_the_sizes_and_the_operands():
    B, S = dims("B S")
    with pytest.raises(
        ShapeError, match=r"aten.bmm: inner sizes must be equal, but 64 is not 48\n  self: float32\[12\*B, S, 64\]"
    ):
        infer(aten.bmm.default, T(12 * B, S, 64), T(12 * B, 48, S))
