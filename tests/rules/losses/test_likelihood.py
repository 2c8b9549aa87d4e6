import pytest
import torch

from meta_kernels import ShapeError, infer
from tests.harness import T, call, f64, i32, i64, matches_eager, u8

LABELS, LABEL, PIXELS = T(4, dtype=i64), T(dtype=i64), T(4, 2, 5, dtype=i64)

CALLS = [
    call("nll_loss_forward", T(4, 3), LABELS, None, 1, -100),
    call("nll_loss_forward", T(4, 3), T(4, dtype=u8), T(3), 0, 1),
    call("nll_loss_forward", T(3), LABEL, T(3), 0, -100),
    call("nll_loss_forward", T(3), T(1, dtype=i64), None, 2, -100),
    call("nll_loss_forward", T(0, 3), T(0, dtype=i64), None, 1, -100),
    call("nll_loss_forward", T(3), T(3, dtype=i64), None, 1, -100),
    call("nll_loss_forward", T(1, 3), LABEL, None, 1, -100),
    call("nll_loss_forward", T(4, 3), T(4, dtype=i32), None, 1, -100),
    call("nll_loss_forward", T(4, 3), LABELS, T(3, dtype=f64), 1, -100),
    call("nll_loss_backward", T(), T(4, 3), LABELS, T(3), 1, -100, T()),
    call("nll_loss_backward", T(4), T(4, 3), LABELS, None, 0, -100, T()),
    call("nll_loss_backward", T(), T(3), LABEL, None, 0, -100, T()),
    call("nll_loss_backward", T(), T(3), T(1, dtype=i64), None, 1, -100, T()),
    call("nll_loss2d_forward", T(4, 3, 2, 5), PIXELS, T(3), 1, -100),
    call("nll_loss2d_forward", T(4, 3, 2, 5), PIXELS, None, 0, -100),
    call("nll_loss2d_forward", T(4, 3, 2, 5), T(4, 2, 5, dtype=u8), None, 1, -100),
    call("nll_loss2d_backward", T(), T(4, 3, 2, 5), PIXELS, T(3), 1, -100, T()),
    call("nll_loss2d_backward", T(4, 2, 5), T(4, 3, 2, 5), PIXELS, None, 0, -100, T()),
    call("nll_loss2d_backward.grad_input", T(), T(4, 3, 2, 5), PIXELS, None, 1, -100, T(), grad_input=T(0)),
]
test_eager = matches_eager(CALLS)


def test_one_sample_takes_one_target():
    with pytest.raises(ShapeError, match="target must have one element for an input of rank 1, but has 3"):
        infer(torch.ops.aten.nll_loss_forward.default, T(3), T(3, dtype=i64), None, 1, -100)
