import torch

from meta_kernels import infer
from tests.harness import T, call, i64, matches_eager

OFFSETS = torch.tensor([0, 2, 3, 7])

# The offsets must describe the other tensor, so shapes are not varied. A dry run cannot read them.
CALLS = [
    one.trusting().without("cuda", "symbolic")
    for one in (
        call("_jagged_to_padded_dense_forward", T(7, 5), [OFFSETS], [4], 0.0),
        call("_jagged_to_padded_dense_forward", T(7, 5, 6), [OFFSETS], [2], 1.0),
        call("_jagged_to_padded_dense_forward", T(7, 5), [OFFSETS, OFFSETS], [4, 4], 0.0),
        call("_jagged_to_padded_dense_forward", T(7, 5), [OFFSETS[None]], [4], 0.0),
        call("_padded_dense_to_jagged_forward", T(3, 4, 5), [OFFSETS], 7),
        call("_padded_dense_to_jagged_forward", T(3, 4), [OFFSETS], 7),
        call("_padded_dense_to_jagged_forward", T(2, 4, 5), [OFFSETS], 7),
        call("_padded_dense_to_jagged_forward", T(3), [OFFSETS], 7),
    )
]
test_eager = matches_eager(CALLS)


def test_the_offsets_decide_how_many_rows_are_packed():
    rows, width = infer(torch.ops.aten._padded_dense_to_jagged_forward.default, T(3, 4, 5), [T(4, dtype=i64)]).shape
    assert (rows.limit, width) == (12, 5)
