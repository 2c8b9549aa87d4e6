from tests.harness import T, c64, call, i32, i64, matches_eager, u8

INDEX, ONE, NONE = T(4, dtype=i64), T(dtype=i64), T(0, dtype=i64)

CALLS = [
    call("index_select", T(5, 3, 2), 1, INDEX),
    call("index_select", T(5), 0, T(4, dtype=i32)),
    call("index_select", T(5, 3), -1, ONE),
    call("index_select", T(), 0, T(1, dtype=i64)),
    call("index_select", T(), 0, INDEX),
    call("index_select", T(0, 3), 0, NONE).without("cuda"),  # a dry run misses the kernel's range check
    # The kernel's range check is what refuses this.
    call("index_select", T(0, 3), 0, INDEX).without("cuda"),
    call("index_add", T(5, 3), 1, INDEX, T(5, 4), alpha=2),
    call("index_add", T(5), 0, INDEX, T(4)),
    call("index_add", T(5, 3, dtype=i64), 1, INDEX, T(5, 4, dtype=i64), alpha=1.5),
    call("index_add", T(5, 3), 1, INDEX, T(5, 4), alpha=1j),
    call("index_add", T(), 0, ONE, T()),
    call("index_add", T(5), 0, ONE, T()),
    call("index_add", T(5, 3), 1, INDEX, T(1, 4)),
    *[call("index_reduce", T(5, 3), 1, INDEX, T(5, 4), how) for how in ("prod", "mean", "amax", "sum")],
    *[call("index_reduce", T(5), 0, INDEX, T(4), how, include_self=False) for how in ("prod", "mean", "amin")],
    call("index_reduce", T(), 0, ONE, T(), "prod"),
    call("index_copy", T(5, 3), 1, INDEX, T(5, 4)),
    call("index_copy", T(5), 0, ONE, T()),
    call("index_copy", T(), 0, INDEX, T(4)),
    call("index_copy", T(5, 3), 1, INDEX, T(5, 2)),
    call("index_copy", T(5, 3), 1, INDEX, T(2, 4)),
    call("index_copy", T(5, 3), 1, T(4, dtype=i32), T(5, 4)),
    call("index_fill.int_Scalar", T(5, 3), 1, INDEX, 2),
    call("index_fill.int_Scalar", T(), 0, ONE, 2.5),
    call("index_fill.int_Scalar", T(5, dtype=u8), 0, INDEX, 300),
    call("index_fill.int_Scalar", T(5), 0, INDEX, 1j),
    call("index_fill.int_Tensor", T(5, 3), 0, INDEX, T()),
    call("index_fill.int_Tensor", T(5, 3), 0, INDEX, T(dtype=c64)),
    call("index_fill_.int_Scalar", T(5, 3), 1, NONE, 2),
    call("index_fill_.int_Tensor", T(5, 3), 1, INDEX, T(1)),
]
# The CPU returns early from an empty self, without looking at the index.
CALLS = [each.refusing("a dimension of size 0") for each in CALLS]
test_eager = matches_eager(CALLS)
