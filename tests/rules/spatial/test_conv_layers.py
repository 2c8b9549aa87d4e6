import pytest

from meta_kernels import TensorSpec
from symbolic import dims
from tests.harness import T, bf16, c64, call, f64, matches_eager
from tests.harness.checks import run

CALLS = [
    call("conv1d", T(2, 4, 9), T(6, 4, 3), T(6), [2], [1], [1], 1),
    call("conv1d", T(4, 9), T(6, 2, 3), None, [1], [0], [2], 2),
    call("conv2d", T(2, 4, 9, 8), T(6, 4, 3, 5), T(6), [2, 1], [1, 2], [1, 1], 1),
    call("conv2d", T(4, 9, 8, order=(1, 2, 0)), T(6, 4, 3, 3)),
    call("conv2d", T(2, 4, 9, 8, dtype=c64, order=(0, 2, 3, 1)), T(6, 4, 3, 3, dtype=c64), T(6, dtype=c64)),
    call("conv3d", T(2, 4, 7, 5, 8), T(6, 4, 3, 3, 3), T(6)),
    call("conv1d.padding", T(2, 5, 9), T(6, 5, 4), T(6), [1], "same"),
    call("conv2d.padding", T(2, 5, 9, 8), T(6, 5, 3, 4), None, [1, 1], "same", [2, 1]),
    call("conv2d.padding", T(2, 5, 9, 8), T(6, 5, 3, 4), None, [2, 1], "same"),
    call("conv2d.padding", T(2, 5, 9, 8), T(6, 5, 3, 4), None, [1, 1], "full"),
    call("conv3d.padding", T(4, 7, 5, 8), T(6, 4, 3, 3, 3), None, [2, 1, 1], "valid"),
    call("_convolution_mode", T(2, 5, 9), T(6, 5, 3), None, [1], "same", [1], 1),
    call("_convolution_mode", T(2, 5, 9, order=(0, 2, 1)), T(6, 5, 3), None, [1], "same", [1], 1),
    call("conv_transpose1d", T(2, 4, 9), T(4, 6, 3), T(6), [2], [1], [1], 1, [1]),
    call("conv_transpose2d.input", T(2, 4, 7, 8), T(4, 3, 5, 5), T(6), [2, 2], [1, 1], [1, 0], 2, [1, 2]),
    call("conv_transpose2d.input", T(4, 7, 8, dtype=f64), T(4, 6, 3, 3, dtype=f64), T(6, dtype=bf16)),
    call("conv_transpose3d.input", T(4, 7, 5, 8), T(4, 6, 3, 3, 3), T(6)),
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize("dtype", [f64, c64])
def test_same_padding_keeps_symbolic_sizes_without_a_guard(dtype):
    B, H, W, K = dims("B H W K")
    specs = T(B, 3, H, W, dtype=dtype), T(8, 3, K, 3, dtype=dtype)
    report = run(call("conv2d.padding", *specs, None, [1, 1], "same"), specs)
    assert report.outputs == TensorSpec((B, 8, H, W), dtype)
    assert not report.guards


def test_a_channels_last_image_needs_no_guard():
    B, H, W = dims("B H W")
    specs = T(B, 16, H, W, order=(0, 2, 3, 1)), T(8, 16, 3, 3)
    report = run(call("conv2d", *specs, None, [2, 2], [1, 1]), specs)
    assert report.outputs == T(B, 8, (H + 1) // 2, (W + 1) // 2, order=(0, 2, 3, 1))
    assert not report.guards


def test_a_transposed_sequence_needs_no_guard():
    B, S = dims("B S")
    specs = T(B, 16, S, order=(0, 2, 1)), T(8, 16, 3)
    report = run(call("conv1d", *specs, None, [1], [1]), specs)
    assert report.outputs == TensorSpec((B, 8, S))
    assert not report.guards
