import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.testing import CompileCounter
from torch._subclasses.fake_tensor import FakeTensorMode

from meta_kernels import ShapeError
from meta_kernels.fake import enabled


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_meta_tensors_get_the_rules():
    x = meta(5, 3)
    with enabled() as context:
        factors, _ = torch.geqrf(x)
        with pytest.raises(ShapeError, match="on meta"):
            torch.mm(x, meta(3, 4, dtype=torch.float64))
        with enable_python_dispatcher(), pytest.raises(ShapeError):
            torch.mm(x, meta(3, 4, dtype=torch.float64))
    assert (type(factors), factors.device.type, factors.stride()) == (torch.Tensor, "meta", (1, 5))
    assert context.answered["aten.geqrf"] == 1


def test_a_dtype_passes_if_either_device_takes_it():
    with enabled():
        assert torch.mm(meta(2, 3, dtype=torch.int64), meta(3, 4, dtype=torch.int64)).shape == (2, 4)  # the CPU only
        assert torch.histc(meta(9, dtype=torch.int64), 4).shape == (4,)  # CUDA only
        assert torch._softmax(meta(3, dtype=torch.half), 0, True).dtype is torch.float32  # CUDA only
        with pytest.raises(NotImplementedError):
            meta(3, dtype=torch.int64).softmax(0)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.conv2d(x, x.new_zeros(2, 4, 3, 3)),
        lambda x: torch.nn.functional.pixel_shuffle(x, 2),
        lambda x: torch.add(x, 2, out=x.new_empty(0)),
        lambda x: x.mul_(torch.tensor(2.0)),
        lambda x: torch.linalg.svd(x)[2],
        lambda x: x[:, [0, 2]].t_() if x.ndim == 2 else x[:, [0, 2]].transpose_(0, 1),
        lambda x: torch.slice_scatter(x[1:], x[1:]),
        lambda x: torch.ones(2, 3, device=x.device),
    ],
)
def test_layouts_are_the_cpus(program):
    real = torch.zeros(2, 4, 5, 6).contiguous(memory_format=torch.channels_last)
    wanted = program(real)
    with enabled():
        got = program(real.to("meta"))
    assert got.is_meta
    assert (got.shape, got.stride(), got.storage_offset()) == (wanted.shape, wanted.stride(), wanted.storage_offset())


def test_modules_build_and_train_on_meta():
    with enabled(), torch.device("meta"):
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16)
        layer(torch.randn(3, 2, 8)).sum().backward()
        torch.optim.AdamW(layer.parameters()).step()
    assert layer.linear1.weight.grad.shape == (16, 8)


def test_dynamo_does_not_compile_the_kernels():
    counter = CompileCounter()

    def function(x):
        return torch.compiler.disable(torch.sin, recursive=False)(x.cos()).tan()

    with enabled() as context:
        assert torch.compile(function, backend=counter)(meta(3)).is_meta
    assert context.answered["aten.sin"] == 1
    assert counter.frame_count == 2


def test_values_are_left_to_torch():
    with enabled():
        with pytest.raises(RuntimeError, match="meta"):
            meta(1).item()
        with pytest.raises(NotImplementedError):
            meta(3).cpu()
        with pytest.raises(NotImplementedError):
            meta(3).nonzero()


def test_torchs_kernels_come_back_each_time():
    for _ in range(3):
        with enabled():
            assert torch.geqrf(meta(5, 3))[1].shape == (3,)
            meta(2) + 1
        with pytest.raises(NotImplementedError):
            torch.geqrf(meta(5, 3))
        assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::geqrf", "Meta")
        assert (meta(2, dtype=torch.int8) + 1).dtype is torch.int8
        with FakeTensorMode():
            assert torch.bmm(torch.empty(2, 3, 4), torch.empty(2, 4, 5)).shape == (2, 3, 5)
