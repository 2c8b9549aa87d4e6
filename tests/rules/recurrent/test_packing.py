import torch

from meta_kernels import infer
from symbolic.bounds import bounds
from tests.harness import T, call, i64, matches_eager

LENGTHS, STEPS = torch.tensor([3, 2]), torch.tensor([2, 2, 1])

CALLS = [
    # The sizes go with the values of the counts, which stay on the CPU.
    case.trusting().without("symbolic", "cuda")
    for case in (
        call("_pack_padded_sequence", T(4, 2, 6), LENGTHS, False),
        call("_pack_padded_sequence", T(2, 4), LENGTHS, True),
        call("_pack_padded_sequence", T(4, 3, 6), LENGTHS, False),
        call("_pack_padded_sequence", T(4, 2, 0), LENGTHS, False),
        call("_pack_padded_sequence", T(4, 2, 6), LENGTHS.int(), False),
        call("_pack_padded_sequence_backward", T(5, 6), [2, 4, 6], STEPS, True),
        call("_pad_packed_sequence", T(5, 6), STEPS, True, 0.0, -1),
        call("_pad_packed_sequence", T(5), STEPS, False, 1, 7),
        call("_pad_packed_sequence", T(5, 6), STEPS, False, 0.0, 2),
    )
]
test_eager = matches_eager(CALLS)


def test_packing_bounds_its_sizes_and_keeps_the_counts_on_the_cpu():
    data, steps = infer(torch.ops.aten._pack_padded_sequence.default, T(4, 2, 6, device="cuda"), T(2, dtype=i64), False)
    assert (bounds(data.shape[0]), bounds(steps.shape[0])) == ((2, 8), (1, 4))
    assert (data.is_cuda, steps.is_cuda) == (True, False)
