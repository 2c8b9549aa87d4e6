import torch

from tests.harness import T, call, f64, matches_eager

CALLS = [
    *[
        each
        for name in ("quantile", "nanquantile")
        for each in (
            call(name, T(2, 3, 4), T(5), 1, True),
            call(name, T(2, 3), T(), None, True, interpolation="nearest"),
            call(f"{name}.scalar", T(2, 3, 4), 0.5, -1, False),
        )
    ],
    call("quantile", T(), T(2), 0),
    call("quantile.scalar", T(2, 0), 0.5, 0),
    call("quantile.scalar", T(2), 1.5),
    call("quantile.scalar", T(2), 0.5, interpolation="cubic"),
    # These read values back, which a dry run cannot give.
    *[
        each.without("cuda")
        for each in (
            call("cov", T(3, 5)),
            call("cov", T(5), correction=0),
            call("cov", T(3, 5), aweights=T(5, dtype=f64)),
            call("cov", T(3, 4), fweights=torch.tensor([1, 2, 3, 1])),
            call("cov", T(3, 4), fweights=T(4)),
            call("corrcoef", T(3, 5)),
            call("corrcoef", T()),
        )
    ],
]
test_eager = matches_eager(CALLS)
