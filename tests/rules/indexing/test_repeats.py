import torch

from meta_kernels import TensorSpec, infer
from symbolic import dims
from tests.harness import T, c64, call, i32, i64, matches_eager

aten = torch.ops.aten
REPEATS = torch.tensor([2, 0, 3])


def by_values(counting):
    # A dry run cannot add up the repeats.
    return counting.without("cuda")


CALLS = [
    by_values(call("repeat_interleave.Tensor", REPEATS)),
    call("repeat_interleave.Tensor", REPEATS, output_size=5),
    by_values(call("repeat_interleave.Tensor", T(0, dtype=i64))),
    call("repeat_interleave.Tensor", T(2, 2, dtype=i64)),
    by_values(call("repeat_interleave.self_Tensor", T(4, 3), REPEATS, 1)),
    # The input's size goes with the values of the repeats.
    by_values(call("repeat_interleave.self_Tensor", TensorSpec((3,), c64, is_conj=True), REPEATS)).without("symbolic"),
    call("repeat_interleave.self_Tensor", T(4, 3), REPEATS, 1, output_size=5).trusting(),
    call("repeat_interleave.self_Tensor", T(4, 3), REPEATS, 0),
    call("repeat_interleave.self_int", T(4, 3, 5), 2, 1),
    call("repeat_interleave.self_int", T(4, 3), 2, None, output_size=24),
    call("repeat_interleave.self_int", T(), 2),
    call("repeat_interleave.self_int", T(), 2, 0),
    call("one_hot", T(4, 3, dtype=i64), 5),
    by_values(call("one_hot", REPEATS)),
    call("one_hot", T(0, dtype=i64)),
    call("one_hot", T(4, dtype=i32), 5),
]
test_eager = matches_eager(CALLS)


def test_one_count_for_all_gives_a_multiple_of_the_size():
    B, S = dims("B S")
    rows, columns = infer(aten.repeat_interleave.self_Tensor, T(B, S), T(dtype=i64), 0).shape
    (count,) = rows.symbols - {B}
    assert (rows, columns) == (B * count, S)


def test_the_number_of_classes_may_be_symbolic():
    B, C = dims("B C")
    assert infer(aten.one_hot.default, T(B, dtype=i64), C).shape == (B, C)
