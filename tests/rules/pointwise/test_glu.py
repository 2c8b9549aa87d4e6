import torch

from meta_kernels import propagate
from symbolic import dims
from tests.harness import T, call, matches_eager

WHOLE, HALF = T(3, 4, order=(1, 0)), T(3, 2)
IMAGE, HALF_IMAGE = T(2, 6, 4, 5, order=(0, 2, 3, 1)), T(2, 3, 4, 5, order=(0, 2, 3, 1))

CALLS = [
    call("glu", WHOLE),
    call("glu", IMAGE, 1),
    call("glu", WHOLE, 0),
    call("glu", T()),
    call("glu_backward", HALF, WHOLE, -1),
    call("glu_jvp", HALF, WHOLE, WHOLE, 1),
    call("glu_backward_jvp", WHOLE, HALF, WHOLE, HALF, WHOLE, 1),
    call("glu_backward_jvp", IMAGE, HALF_IMAGE, IMAGE, HALF_IMAGE, IMAGE, 1),
]
test_eager = matches_eager(CALLS)


def test_the_halved_size_must_be_even():
    (N,) = dims("N")
    report = propagate(torch.fx.symbolic_trace(lambda x: torch.ops.aten.glu.default(x)), T(3, N))
    assert report.at({"N": 6}).shape == (3, 3)
    assert not report.holds({"N": 7})
