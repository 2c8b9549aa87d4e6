import pytest
import torch

from meta_kernels import TensorSpec, infer
from symbolic import dims
from tests.harness import T, c64, call, f16, f32, f64, i64, matches_eager
from tests.harness.checks import run

aten = torch.ops.aten

CPU = torch.device("cpu")
FORMATS = (None, torch.contiguous_format, torch.channels_last, torch.preserve_format)
EXPANDED = TensorSpec((2, 3), stride=(0, 1))

CALLS = [
    *[call("clone", T(2, 3, 4, 5), memory_format=memory_format) for memory_format in FORMATS],
    *[call("contiguous", T(2, 3, 4, 5), memory_format=memory_format) for memory_format in FORMATS[1:]],
    *[call("to.dtype", T(2, 3, 4, 5), f32, False, False, memory_format) for memory_format in FORMATS],
    *[call(name, x) for name in ("clone", "contiguous", "zero", "zero_") for x in (EXPANDED, T(2, 1, 3))],
    *[call(name, TensorSpec((2, 3), c64, is_conj=True)) for name in ("clone", "contiguous", "_to_copy")],
    *[call(name, T(2, 3)) for name in ("_lazy_clone", "lift_fresh_copy")],
    call("_to_copy", T(2, 3, 4), dtype=f16),
    call("_to_copy", T(2, 3), memory_format=torch.channels_last),
    call("_to_copy", T(2, 3, order=(1, 0)), device=torch.device("cuda:1")),
    call("to.dtype_layout", T(2, 3), dtype=f16, device=CPU),
    call("to.device", T(2, 3), CPU, f32),
    *[call(name, T(2, 3), T(4, dtype=f64)) for name in ("to.other", "type_as")],
    call("prims::convert_element_type", T(2, 3), f16),
    *[call(name, T(2, 3, order=(1, 0))).gives(T(2, 3, order=(1, 0))) for name in ("_pin_memory", "pin_memory")],
    call("_pin_memory", T(2, device="cuda")),
    *[call(name, x, T(3, dtype=i64)) for name in ("copy_", "copy") for x in (T(2, 3), EXPANDED)],
    call("copy_", T(3), T(1, 3)),
    *[call(name, x, 300) for name in ("fill_.Scalar", "fill.Scalar") for x in (T(2, 3), EXPANDED)],
    *[call("fill_.Scalar", T(size, dtype=f16), 1e6) for size in (1, 2)],
    *[call(name, x, T()) for name in ("fill_.Tensor", "fill.Tensor") for x in (T(2, 3), EXPANDED)],
]
test_eager = matches_eager(CALLS)


def test_contiguous_needs_no_guard_where_a_size_may_be_one():
    B, S = dims("B S")
    x = T(B, S, 8, order=(1, 0, 2))
    report = run(call("contiguous", x), [x])
    assert (report.outputs, report.guards) == (T(B, S, 8), ())


def test_a_meta_tensor_has_no_data_to_copy():
    with pytest.raises(NotImplementedError, match="no data"):
        infer(aten._to_copy.default, T(2, device="meta"), device=CPU)
