from meta_kernels import TensorSpec
from symbolic import dims
from tests.harness import T, c64, c128, call, f16, f64, i32, matches_eager, u8
from tests.harness.checks import run

CALLS = [
    *[call(name, T(2, 3, 4), [-1, 4]) for name in ("view", "_unsafe_view", "reshape", "_reshape_copy")],
    *[call(name, T(2, 3, order=(1, 0)), [6]) for name in ("view", "view_copy", "reshape")],
    call("view", T(2, 0), [0, 5]),
    call("view", T(2, 0), [0, -1]),
    call("view", T(1, 1), []),
    call("reshape", T(2, 1, 3), [1, 2, 3, 1]),
    *[call(name, T(2, 3, 4), T(4, 3, 2)) for name in ("view_as", "reshape_as")],
    call("flatten.using_ints", T(2, 3, 4), 1, -1),
    call("flatten.using_ints", T(2, 3, 4), 2, 1),
    call("flatten.using_ints", T()),
    call("unflatten.int", T(5, 6), 1, [-1, 2]),
    call("unflatten.int", T(0, 6), 1, [3, -1]),
    call("unflatten.int", T(5, 6), 1, []),
    *[call("view.dtype", T(3, 4), dtype) for dtype in (u8, i32, f64, c128)],
    call("view.dtype", T(), f16),
    call("view.dtype", TensorSpec((2,), c64, is_conj=True), f64),
    call("view_as_real", T(2, 3, dtype=c64)),
    call("view_as_real", TensorSpec((2,), c64, is_conj=True)),
    call("view_as_complex", T(3, 4, 2)),
    call("view_as_complex", TensorSpec((1, 2), stride=(3, 1))),
    call("view_as_complex", T(0, 2)),
]
test_eager = matches_eager(CALLS)


def test_heads_are_split_and_merged_without_guards():
    B, S = dims("B S")
    split = run(call("view", T(B, S, 768), [B, S, -1, 64]), [T(B, S, 768)])
    assert (split.outputs.shape, split.guards, split.requirements) == ((B, S, 12, 64), (), ())
    heads = T(B, S, 12, 64, order=(0, 2, 1, 3))
    merged = run(call("flatten.using_ints", heads, 2), [heads])
    assert merged.outputs.shape == (B, S, 768)
