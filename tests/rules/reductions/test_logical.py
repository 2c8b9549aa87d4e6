from tests.harness import T, boolean, call, matches_eager, u8

CALLS = [
    each
    for name in ("all", "any")
    for each in (
        call(name, T(2, 3)),
        call(f"{name}.dim", T(2, 3, 4), 1, True),
        call(f"{name}.dim", T(2, 0), 1),
        call(f"{name}.dims", T(2, 3, 4), [0, 2], False),
        call(f"{name}.dims", T(2, 3), []),
        call(f"{name}.dims", T(2, 3), None, True),
        call(f"{name}.out", T(2, 3), 1, out=T(2, dtype=u8)),
        call(f"{name}.dims_out", T(2, 3), [1], out=T(2)),
        call(f"{name}.all_out", T(2, 3, dtype=u8), out=T(dtype=boolean)),
        call(f"_is_{name}_true", T(2, 3, dtype=boolean)),
    )
]
test_eager = matches_eager(CALLS)
