import torch

from tests.harness import T, call, i32, matches_eager

ON, OFF = torch.ones(1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)


def observe(name, x, flag, count, *options):
    statistics = (T(count), T(count), T(count), T(count, dtype=i32))
    # Which dtypes and sizes eager checks hangs on the values of the flags.
    return call(name, x, flag, flag, *statistics, 0.01, 0, 255, *options).trusting().without("dtype", "symbolic")


CALLS = [
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), ON, 1, 0),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), OFF, 1, -1),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), ON, 2, 0, True),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), ON, 1, 3),
    observe("_fused_moving_avg_obs_fq_helper_functional", T(2, 3), ON, 1, 0).without("form"),
    observe("_fused_moving_avg_obs_fq_helper_functional", T(2, 3), ON, 0, 0, True).without("form"),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3), ON, 3, 1, True),
]
test_eager = matches_eager(CALLS)
