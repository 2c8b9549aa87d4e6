import pytest
import torch

from meta_kernels import infer
from symbolic import dims
from symbolic.bounds import bounds
from tests.harness import T, boolean, call, f32, i64, matches_eager, u8

aten = torch.ops.aten

# A dry run cannot count the distinct elements.
CALLS = [
    each.without("cuda")
    for each in (
        call("_unique", T(2, 3), True, True),
        call("_unique2", T(2, 3), True, False, True),
        call("_unique2", T(2, 0), True, True, True),
        call("_unique2", T(), True, True, False),
        call("unique_consecutive", T(2, 3), True, True),
        call("unique_consecutive", T(5), False, False, 0),
        call("unique_consecutive", T(2, 3), False, False, 1),
        call("unique_dim", T(2, 3, 4), 1, True, False, False),
        call("unique_dim.out", T(2, 3), 1, out0=T(0), out1=T(0, dtype=i64), out2=T(0, dtype=i64)),
        call("unique_dim", T(2, 0), 1),
        call("unique_dim", T(2, 0), 0),
        call("unique_dim", T(), 0),
        call("unique_dim_consecutive", T(2, 3, 4), -1, True, True),
    )
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize(("dtype", "most"), [(f32, 1000), (u8, 256), (boolean, 2)])
def test_the_count_is_bounded_by_the_elements_and_the_dtype(dtype, most):
    values, _, counts = infer(aten._unique2.default, T(10, 100, dtype=dtype), True, False, True)
    assert bounds(values.shape[0]) == (1, most)
    assert counts.shape == values.shape


def test_an_input_that_may_be_empty_may_have_no_distinct_element():
    (N,) = dims("N", min=0, max=9)
    assert bounds(infer(aten._unique2.default, T(N))[0].shape[0]) == (0, 9)


def test_cuda_fills_only_the_results_of_unique_dim_that_are_asked_for():
    _, inverse, counts = infer(aten.unique_dim.default, T(5, 3, device="cuda"), 0, True, True, False)
    assert (inverse.shape, counts.shape) == ((5,), (0,))


def test_cuda_always_counts_bools():
    values, inverse, counts = infer(aten._unique2.default, T(5, dtype=boolean, device="cuda"))
    assert (inverse, counts.shape) == (None, values.shape)
