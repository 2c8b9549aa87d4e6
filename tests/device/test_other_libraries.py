"""Ops of other libraries: their fake kernels, their autocast, and torchvision's detection ops where it is installed."""

import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, UnsupportedOp, trace
from meta_kernels.tensors.trees import leaves
from symbolic import Dim

B, H, K = Dim("B"), Dim("H", min=4), Dim("K")
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@torch.library.custom_op("library_tests::halved", mutates_args=())
def halved(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halved.register_fake(torch.empty_like)
halved.register_autocast("cuda", torch.float16)
torch.library.define("library_tests::opaque", "(Tensor x) -> Tensor")
torch.library.impl("library_tests::opaque", "cpu", torch.clone)


def test_a_custom_op_casts_under_cuda_autocast():
    x = TensorSpec((B,), device="cuda")
    assert trace(lambda x: (halved(x), torch.autocast("cuda")(halved)(x)), x).outputs == (
        x,
        x.replace(dtype=torch.float16),
    )


def test_an_op_with_no_fake_kernel_is_unsupported():
    with pytest.raises(UnsupportedOp, match="fake implementation"):
        trace(torch.ops.library_tests.opaque, TensorSpec((B,)))


def detection(name, x, boxes):
    ops = pytest.importorskip("torchvision.ops")
    if name == "deform_conv2d":
        offsets = x.new_zeros(x.shape[0], 18, x.shape[2] - 2, x.shape[3] - 2)
        y = ops.deform_conv2d(x.requires_grad_(), offsets, x.new_ones(5, 8, 3, 3))
    elif name == "autocast":
        with torch.autocast(x.device.type, torch.bfloat16):
            y = ops.roi_align(x.requires_grad_().bfloat16(), [boxes], 2)
    else:
        y = getattr(ops, name)(x.requires_grad_(), [boxes], 2)
    return y, torch.autograd.grad(y.sum(), x)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d", "autocast"])
def test_torchvision_forward_and_backward(name, device):
    pytest.importorskip("torchvision.ops")
    report = trace(detection, name, TensorSpec((B, 8, H, H), device=device), TensorSpec((K, 4), device=device))
    for b, h, k in ((2, 6, 3), (1, 9, 5)):
        real = detection(name, torch.rand(b, 8, h, h, device=device), torch.rand(k, 4, device=device).cumsum(1))
        assert leaves(report.at({"B": b, "H": h, "K": k})) == list(map(TensorSpec.from_tensor, leaves(real)))


def test_torchvision_keeps_an_unknown_count_of_boxes():
    ops = pytest.importorskip("torchvision.ops")
    report = trace(ops.nms, TensorSpec((K, 4)), TensorSpec((K,)), 0.5)
    assert report.outputs == TensorSpec(report.unknowns, torch.int64)
    with pytest.raises(ShapeError, match="4 elements"):
        trace(ops.nms, TensorSpec((K, 3)), TensorSpec((K,)), 0.5)
