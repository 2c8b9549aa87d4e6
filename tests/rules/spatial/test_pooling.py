import itertools

import torch

from symbolic import dims
from tests.harness import T, call, i64, matches_eager, u8
from tests.harness.checks import run


def backwards(name, x, pooled):
    dims = int(name[-2])
    window = [2] * dims, [2] * dims, [0] * dims
    if name.startswith("avg"):
        return call(f"{name}_backward", T(*pooled), x, *window, False, True, None).trusting()
    indices = T(*pooled, dtype=i64)
    return call(f"{name}_with_indices_backward", T(*pooled), x, *window, [1] * dims, False, indices).trusting()


CALLS = [
    call("max_pool1d", T(2, 3, 9), [3], [2], [1], [1], True),
    call("max_pool1d", T(3, 9), [2]),
    call("max_pool1d_with_indices", T(2, 3, 9, order=(0, 2, 1)), [3], [2], [1], [2], False),
    call("max_pool2d", T(2, 3, 9, 8), [3, 2], [2, 3], [1, 0], [1, 2], True),
    call("max_pool2d", T(0, 3, 9, 8, dtype=i64), [2]),
    call("max_pool2d", T(2, 3, 9, 8), [3], [1], [2], [3]),
    call("max_pool2d_with_indices", T(2, 3, 9, 8), [3, 3], [2, 2], [1, 1], [1, 1], False),
    call("max_pool2d_with_indices", T(3, 9, 8), [2]),
    call("max_pool2d_with_indices", T(2, 3, 16, 8, dtype=u8, order=(0, 2, 3, 1)), [2]),
    call("max_pool3d", T(2, 3, 7, 5, 8), [2, 3, 2], [], [1, 1, 0], [1, 1, 2], True),
    call("max_pool3d", T(3, 7, 5, 8, order=(0, 2, 3, 1)), [2]),
    call("max_pool3d_with_indices", T(0, 3, 7, 5, 8, dtype=i64), [2]),
    call("max_pool3d_with_indices", T(2, 3, 7, 5, 8), [2]),
    call("max_pool3d_with_indices", T(3, 7, 5, 8, order=(1, 2, 3, 0)), [2]),
    call("avg_pool1d", T(2, 3, 9), [3], [2], [1], True),
    call("avg_pool1d", T(0, 3, 9, dtype=i64), [3]),
    call("avg_pool2d", T(2, 3, 9, 8), [3, 2], [2, 3], [1, 0], True, False, 2),
    call("avg_pool2d", T(3, 9, 8), [2]),
    call("avg_pool2d", T(3, 9, 8), [2], [], [0], False, True, 0),
    call("avg_pool3d", T(2, 3, 7, 5, 8), [2, 3, 2], [1, 2, 3], [1, 1, 0], True),
    call("avg_pool3d", T(3, 2, 5, 8), [3], [1], [1]),
    backwards("max_pool2d", T(2, 3, 10, 8), (2, 3, 5, 4)),
    backwards("max_pool3d", T(2, 3, 10, 8, 8), (2, 3, 5, 4, 4)),
    backwards("max_pool3d", T(3, 10, 8, 8), (3, 5, 4, 4)),
    backwards("max_pool3d", T(3, 10, 8, 8, order=(1, 2, 3, 0)), (3, 5, 4, 4)),
    backwards("avg_pool2d", T(2, 3, 10, 8), (2, 3, 5, 4)),
    backwards("avg_pool3d", T(2, 3, 10, 8, 8), (2, 3, 5, 4, 4)),
]
test_eager = matches_eager(CALLS)


def test_ceil_mode_is_one_formula_for_every_size():
    (n,) = dims("n")
    for kernel, stride, padding, dilation in itertools.product((1, 2, 3), (1, 2, 4), (0, 1), (1, 2)):
        if 2 * padding > kernel:
            continue
        window = [kernel], [stride], [padding], [dilation], True
        report = run(call("max_pool1d", T(1, n), *window), [T(1, n)])
        assert not report.guards
        for size in range(1, 10):
            try:
                wanted = tuple(torch.max_pool1d(torch.ones(1, size), *window).shape)
            except RuntimeError:
                wanted = None
            assert (report.at({"n": size}).shape if report.holds({"n": size}) else None) == wanted
