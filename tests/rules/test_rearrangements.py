from meta_kernels import TensorSpec
from tests.harness import T, call, matches_eager

LAST = T(2, 3, 4, 5, order=(0, 2, 3, 1))

CALLS = [
    *[call(name, T(2, 3), counts) for name in ("repeat", "tile") for counts in ([2], [4, 1, 2])],
    call("repeat", T(3, 0), [1, -1]),
    call("flip", T(2, 3, 4), [0, -1]),
    call("flip", T(), [0]),
    call("flip", TensorSpec((2, 3, 4), stride=(0, 1, 3)), [1]),
    *[call("rot90", T(2, 3, 4), k, [0, -1]) for k in (-1, 0, 1, 2)],
    call("rot90", T(2, 3), 1, [0, -2]),
    call("roll", T(2, 3), [1]),
    call("roll", T(2, 3), [1, 2], [0]),
    call("roll", T(), [1], [0]),
    call("roll", T(2, 0), [1], [5]),
    *[call("roll", LAST, shifts, [2, 1][: len(shifts)]) for shifts in ([1], [4], [1, -1])],
    *[call(name, T(2, 3, 4), 1) for name in ("tril", "triu")],
    call("tril", T(3)),
    call("diag_embed", T(2, 3), -1, 2, 0),
    call("diag_embed", T()),
    call("narrow_copy", T(2, 5), 1, -3, 2),
    call("narrow_copy.out", T(2, 5), 1, 1, 2, out=T(0)),
]
test_eager = matches_eager(CALLS)
