import torch

from meta_kernels import infer
from symbolic import dims
from tests.harness import T, boolean, call, i32, i64, matches_eager, u8

aten = torch.ops.aten


def by_values(counting):
    # A dry run cannot count elements.
    return counting.without("cuda")


CALLS = [
    call("take", T(5, 3), T(2, 4, dtype=i64)),
    call("take", T(0), T(0, 2, dtype=i64)),
    call("take", T(0), T(2, dtype=i64)),
    call("put", T(5, 3), T(2, 4, dtype=i64), T(8)).without("symbolic"),  # 8 is not an independent size
    call("put", T(5, 3), T(4, dtype=i64), T(4), True),
    call("put", T(5, 3), T(4, dtype=i64), T(2)),
    by_values(call("masked_select", T(5, 3), T(2, 1, 3, dtype=boolean))),
    by_values(call("masked_select", T(5, 3), T(3, dtype=u8))),
    call("masked_scatter", T(5, 3), T(3, dtype=boolean), T(7, 4)),
    call("masked_scatter", T(3), T(5, 3, dtype=boolean), T(7, 4)),
    by_values(call("masked_scatter_backward", T(5, 3), T(5, 3, dtype=boolean), [7, 4]).trusting()),
    by_values(call("nonzero", T(5, 3))),
    by_values(call("nonzero", T())),
    by_values(call("nonzero", T(0, 3))),
    by_values(call("nonzero.out", T(5, 3), out=T(0, dtype=i64))),
    call("nonzero_static", T(5, 3), size=4),
    call("nonzero_static.out", T(5, 3), size=4, out=T(4, 2, dtype=i64)),
    call("nonzero_static", T(), size=4, fill_value=7),
    call("nonzero_static", T(0, 3), size=4),
    call("nonzero_static", T(5, 3), size=0),
    call("nonzero_static", T(5, 3), size=-1),
    by_values(call("combinations", T(5), 3)),
    # A dry run cannot count the combinations that it picks.
    by_values(call("combinations", T(2), 2, True)).without("argument"),
    call("combinations", T(5), 0).without("cuda"),
    call("_convert_indices_from_coo_to_csr", T(4, dtype=i64), 5),
    call("_convert_indices_from_coo_to_csr", T(4, dtype=i32), 5, out_int32=True),
    call("_convert_indices_from_csr_to_coo.out", T(3, dtype=i64), T(0, dtype=i64), out=T(0, dtype=i64)).trusting(),
    call("_convert_indices_from_csr_to_coo", torch.tensor([0, 1, 4]), torch.tensor([0, 0, 1, 2])),
    call("_convert_indices_from_csr_to_coo", T(2, 3, dtype=i64), T(2, 0, dtype=i64), out_int32=True).trusting(),
]
test_eager = matches_eager(CALLS)


def test_value_dependent_sizes_are_bounded_by_the_shapes():
    B, S = dims("B S")
    found = infer(aten.nonzero.default, T(B, S))
    assert (found.shape[0].limit, found.shape[1], found.stride[0]) == (B * S, 2, 1)
    assert infer(aten.masked_select.default, T(B, 1), T(S, dtype=boolean)).shape[0].limit == B * S
    assert infer(aten.nonzero.default, T(B, 0)).shape == (0, 2)
