import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, infer
from meta_kernels.core.target import SINCE_2_16
from tests.harness import T, bf16, boolean, call, f16, f64, i32, matches_eager, u8

FORWARD = "relu relu6 silu mish gelu elu celu hardshrink softshrink hardsigmoid hardswish hardtanh leaky_relu softplus"
BACKWARD = "sigmoid tanh silu mish logit hardsigmoid hardswish"
X, GRAD = T(2, 3, order=(1, 0)), T(2, 3)
COLUMN = TensorSpec((3, 1), stride=(1, 5))

CALLS = [
    *[call(name, X) for name in FORWARD.split()],
    *[call(f"{name}_backward", GRAD, X) for name in BACKWARD.split()],
    *[call(f"{name}_backward", GRAD, X, 0.5) for name in ("hardshrink", "softshrink", "threshold")],
    *[call(f"{name}_backward", GRAD, X, 1, 2) for name in ("softplus", "hardtanh")],
    call("relu", T(3, dtype=boolean)),
    call("gelu", X, approximate="fast"),
    call("gelu_backward", GRAD, X, approximate="tanh"),
    # A contiguous input goes to oneDNN.
    *[call("gelu_backward", grad, x) for grad in (GRAD, T(), T(1, 3), T(2, 3, dtype=f64)) for x in (GRAD, X)],
    call("gelu_backward", T(2, 3, dtype=f16), T(2, 3, dtype=bf16)),
    call("gelu", T(*[1] * 12, 2)),
    call("threshold", X, 0.5, 2),
    call("threshold", T(3, dtype=u8), 1, 300),
    call("hardtanh", T(3, dtype=i32), -0.5, 2.5),
    call("hardtanh", T(3, dtype=u8), -1, 1),
    call("hardtanh.out", COLUMN, 0, 1, out=T(0)),
    call("softshrink", X, -0.5),
    call("hardshrink", T(3, dtype=bf16), 1e39),
    call("leaky_relu", X, 1j),
    *[call("elu_backward", GRAD, alpha, 1, 1, True, X) for alpha in (1, -1)],
    *[call("leaky_relu_backward", GRAD, X, slope, True) for slope in (0.1, -0.1)],
    # In training, the CPU's `out=` form writes without resizing, and so past the end of an empty one.
    call("rrelu_with_noise", X, GRAD, 0.1, 0.3, True).without("form", "cuda"),
    *[
        call("rrelu_with_noise.out", X, GRAD, 0.1, 0.3, True, out=out).trusting().without("symbolic")
        for out in (X, T(7), T(3, 2))
    ],
    call("rrelu_with_noise", X, GRAD).without("shape"),
    call("rrelu_with_noise", T(3, dtype=f16), T(3, dtype=f16), 0.1, 0.3, True).without("shape"),  # CUDA overruns
    call("rrelu_with_noise.out", X, GRAD, out=T(0)),
    call("rrelu_with_noise_functional", X, X),
    *[call("prelu", T(2, 3, 4), weight) for weight in (T(3), T(1), T(), T(4))],
    *[call("prelu", x, T(1)) for x in (T(3), T())],
    *[call("rrelu_with_noise_backward", GRAD, X, X, 0.1, 0.3, training, False) for training in (True, False)],
    call("_prelu_kernel", X, T(1, 3)),
    call("_prelu_kernel", T(3), X),
    call("_prelu_kernel_backward", GRAD, X, T(1, 3)),
    call("log_sigmoid_forward", X),
    call("log_sigmoid_forward.output", X, output=T(0), buffer=X),
    call("log_sigmoid_backward", X, GRAD, GRAD),
    call("log_sigmoid_backward.grad_input", COLUMN, COLUMN, COLUMN, grad_input=T(0)),
]
test_eager = matches_eager(CALLS)


def test_celu_refuses_an_alpha_of_zero():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        torch.celu(torch.ones(3), 0)
    with pytest.raises(ShapeError, match="alpha cannot be 0"):
        infer(torch.ops.aten.celu.default, T(3), 0)


@pytest.mark.skipif(SINCE_2_16, reason="eager resizes it, as `test_eager` shows")
def test_rrelu_in_training_does_not_write_past_its_out():
    with pytest.raises(ShapeError, match="out cannot have fewer elements"):
        infer(torch.ops.aten.rrelu_with_noise.out, X, GRAD, 0.1, 0.3, True, out=T(5))
