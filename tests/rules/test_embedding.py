from tests.harness import T, call, i32, i64, matches_eager

CALLS = [
    call("embedding", T(5, 3), T(2, 4, dtype=i64)),
    call("embedding", T(5, 3), T(4, dtype=i32), 1, True),
    call("embedding", T(5, 3), T(dtype=i64)),
    call("embedding", T(0, 3), T(0, dtype=i64)).without("cuda"),  # a dry run misses the kernel's range check
    # The kernel's range check is what refuses this.
    call("embedding", T(0, 3), T(2, dtype=i64)).without("cuda"),
    call("embedding_dense_backward", T(2, 4, 3), T(2, 4, dtype=i64), 5, -1, False),  # unchecked rows
    call("embedding_dense_backward", T(3), T(dtype=i32), 5, 0, True),
    call("embedding_renorm", T(5, 3), T(2, 4, dtype=i64), 0.1, 2.0),
    call("embedding_renorm", T(5), T(2, dtype=i64), 0.1, 2.0),
]
test_eager = matches_eager(CALLS)
