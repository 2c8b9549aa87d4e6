import torch

from tests.harness import T, call, i32, matches_eager

ON, OFF = torch.ones(1, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)


def observe(name, x, flag, count, *options):
    statistics = (T(count), T(count), T(count), T(count, dtype=i32))
    # Which dtypes and sizes eager checks depends on the values of the flags.
    return call(name, x, flag, flag, *statistics, 0.01, 0, 255, *options).trusting().without("dtype", "symbolic")


TURNED = T(2, 3, 4, order=(2, 0, 1))
# These check the values of their zero points, which a dry run does not have.
READING = [
    call("fake_quantize_per_channel_affine", TURNED, T(3), T(3, dtype=i32), 1, 0, 255).without("argument"),
    call("_fake_quantize_learnable_per_channel_affine", TURNED, T(3), T(3), 1, 0, 255),
    call("_fake_quantize_learnable_per_channel_affine_backward", T(2, 3, 4), TURNED, T(3), T(3), 1, 0, 255),
    call("_fake_quantize_learnable_per_channel_affine_backward", T(3), T(3), T(3), T(3), 0, 0, 255),
]
CALLS = [
    # A dry run cannot read the zero points.
    *[reading.without("cuda") for reading in READING],
    call("fake_quantize_per_tensor_affine_cachemask", T(2, 3), 0.1, 3, 0, 255),
    call("fake_quantize_per_tensor_affine", TURNED, 0.1, 0, -128, 127),
    call("fake_quantize_per_tensor_affine.tensor_qparams", T(2, 3), T(1), T(1, dtype=i32), 0, 255),
    call("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", TURNED, T(), T(dtype=i32), ON, 0, 255),
    call("fake_quantize_per_channel_affine_cachemask", TURNED, T(3), T(3), 1, 0, 255),
    call("fake_quantize_per_channel_affine", T(2, 3), T(2), T(2), 0, 0, 255),
    call("_fake_quantize_learnable_per_tensor_affine", TURNED, T(1), T(1), 0, 255),
    call("_fake_quantize_learnable_per_tensor_affine_backward", T(2, 3, 4), TURNED, T(1), T(1), 0, 255),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), ON, 1, 0),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), OFF, 1, -1),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), ON, 2, 0, True),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3, 4), ON, 1, 3),
    observe("_fused_moving_avg_obs_fq_helper_functional", T(2, 3), ON, 1, 0),
    observe("_fused_moving_avg_obs_fq_helper_functional", T(2, 3), ON, 0, 0, True),
    observe("_fused_moving_avg_obs_fq_helper", T(2, 3), ON, 3, 1, True),
]
test_eager = matches_eager(CALLS)
