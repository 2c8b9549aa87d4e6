import pytest
import torch

from meta_kernels import infer
from symbolic import dims
from tests.harness import T, call, f64, i32, matches_eager
from tests.harness.checks import run

HEADS_INSIDE = (0, 2, 1, 3)

CALLS = [
    call("einsum", "bhqd,bhkd->bhqk", [T(2, 3, 4, 5, order=HEADS_INSIDE), T(2, 3, 6, 5, order=HEADS_INSIDE)]),
    call("einsum", "bhqk,bkhd->bqhd", [T(2, 3, 4, 6), T(2, 6, 3, 5)]),
    call("einsum", "ij,jk->ki", [T(2, 3), T(3, 4)]),
    call("einsum", "bij, bjk -> kib", [T(5, 2, 3), T(1, 3, 4)]),
    call("einsum", "ij,jk", [T(2, 1), T(3, 4, dtype=i32)]),
    call("einsum", "ij,jk", [T(2, 3), T(3, 4, dtype=f64)]),
    call("einsum", "ij,jk", [T(2, 0), T(0, 4)]),
    call("einsum", "b,A", [T(2), T(3)]),
    call("einsum", "i,i", [T(2), T(2)]),
    call("einsum", ",i->", [T(), T(2)]),
    call("einsum", "...ij,...j->i...", [T(5, 2, 3), T(4, 1, 3)]),
    call("einsum", "...i,...i->i", [T(5, 2, 3), T(2, 3)]),
    call("einsum", "bn,anm,bm->ba", [T(2, 3), T(4, 3, 5), T(2, 5)]),
    *[call("einsum", "ij,jk,kl->il", [T(2, 3), T(3, 4), T(4, 5)], path=p) for p in ([2, 1, 0, 1], [0, 0, 0, 1], [0])],
    *[call("einsum", equation, [T(2, 3, 3)]) for equation in ("...ii->...i", "bii", "ijk->kij", "ijk->j", "iij")],
    *[
        call("einsum", equation, [T(2, 3)])
        for equation in ("i", "ijk", "i1", "..i", "ij,j", "ij->k", "ij->ii", "ij->,")
    ],
    call("einsum", "......", [T(2, 3)]),
    call("einsum", "", []),
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize("order", [None, HEADS_INSIDE])
def test_attention_scores_need_no_guard(order):
    B, Q, K = dims("B Q K")
    report = run(call("einsum", "bhqd,bhkd->bhqk", [T(), T()]), [T(B, 8, n, 64, order=order) for n in (Q, K)])
    assert report.outputs == T(B, 8, Q, K)
    assert not report.guards


def test_an_outer_product_has_eagers_stride_at_size_1():
    expected = torch.einsum("b,A", torch.ones(3), torch.ones(1)).stride()
    assert infer(torch.ops.aten.einsum.default, "b,A", [T(3), T(1)]).stride == expected
