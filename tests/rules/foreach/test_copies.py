import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, infer
from tests.harness import T, call, f64, i64, matches_eager

XS = [T(2, 3), T(4)]
EXPANDED = TensorSpec((2, 3), stride=(0, 1))

CALLS = [
    call("_foreach_zero", XS),
    call("_foreach_zero_", [*XS, EXPANDED]),
    call("_foreach_zero_", []),
    call("_foreach_zero_", [T(3, dtype=torch.float8_e5m2, device="cuda")]),
    call("_foreach_clone", XS),
    call("_foreach_clone", XS, memory_format=torch.contiguous_format),
    call("_foreach_clone", [T(2, 3, 4, 5)], memory_format=torch.channels_last),
    call("_foreach_clone", XS, memory_format=torch.channels_last),
    call("_foreach_copy", XS, [T(3, dtype=f64), T(4)]),
    call("_foreach_copy", XS, XS[:1]),
    call("_foreach_copy", [], []),
    call("_foreach_copy_", XS, [T(3, dtype=i64), T(4)]),
    call("_foreach_copy_", XS, XS[:1]),
    call("_foreach_copy_", [EXPANDED], XS[:1]),
    call("_foreach_copy_", [T(3, device="cuda"), T(3)], [T(3), T(3, device="cuda:1")]),
    call("_foreach_copy_", [T(3, device="cuda")], [T(3, dtype=torch.uint16, device="cuda")]),
    call("_foreach_mm", [T(2, 3), T(4, 5)], [T(3, 6), T(5, 7)]),
    call("_foreach_mm", [T(2, 3)], []),
]
test_eager = matches_eager(CALLS)


def test_a_source_without_a_destination_is_refused():
    with pytest.raises(ShapeError, match="self has 1 entries and src has 2"):
        infer(torch.ops.aten._foreach_copy.default, XS[:1], XS)
