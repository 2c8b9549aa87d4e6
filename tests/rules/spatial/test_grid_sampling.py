from tests.harness import T, call, matches_eager


def gpu(*shape):
    return T(*shape, device="cuda")


PLANE = T(3, 4, 9, 8), T(3, 5, 6, 2)
SPACE = T(2, 4, 9, 8, 7), T(2, 5, 6, 5, 3)

CALLS = [
    call("grid_sampler", *PLANE, 1, 0, True),
    call("grid_sampler", *SPACE, 0, 1, False),
    call("grid_sampler_2d", *PLANE, 2, 2, False),
    call("grid_sampler_2d", T(0, 4, 9, 8), T(0, 5, 6, 2), 0, 0, False),
    call("grid_sampler_3d", *SPACE, 0, 0, True),
    call("grid_sampler_3d", *SPACE, 2, 0, True),
    call("grid_sampler_2d_backward", T(3, 4, 5, 6), *PLANE, 0, 0, False, [True, True]).trusting(),
    call("grid_sampler_2d_backward", T(3, 4, 5, 6), *PLANE, 0, 0, False, [False, False]).trusting(),
    call("grid_sampler_3d_backward", T(2, 4, 5, 6, 5), *SPACE, 0, 0, False, [False, True]).trusting(),
    # On CUDA tensors these read GPU memory from the host.
    call("_grid_sampler_2d_cpu_fallback", *PLANE, 0, 0, False).without("cuda"),
    call("_grid_sampler_2d_cpu_fallback_backward", T(3, 4, 5, 6), *PLANE, 0, 0, False).trusting().without("cuda"),
    call("affine_grid_generator", T(4, 2, 3), [4, 7, 5, 6], False),
    call("affine_grid_generator", T(2, 3, 4), [2, 7, 5, 6, 1], True),
    call("affine_grid_generator", T(4, 2, 3), [4, 7, 5], False),
    call("affine_grid_generator_backward", T(4, 5, 6, 2), [4, 7, 5, 6], False).trusting(),
    call("cudnn_grid_sampler", *PLANE),
    call("cudnn_grid_sampler", gpu(3, 4, 9, 8), gpu(3, 5, 6, 2)).trusting(),
    call("cudnn_grid_sampler_backward", gpu(3, 4, 9, 8), gpu(3, 5, 6, 2), gpu(3, 4, 5, 6)).trusting(),
    call("cudnn_affine_grid_generator", gpu(4, 2, 3), 4, 7, 5, 6).trusting(),
    call("cudnn_affine_grid_generator_backward", gpu(4, 5, 6, 2), 4, 7, 5, 6).trusting(),
]
test_eager = matches_eager(CALLS)
