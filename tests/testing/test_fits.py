"""`assert_fits`."""

import pytest
from torch import nn

from meta_kernels import ShapeError, TensorSpec
from meta_kernels.testing import assert_fits
from symbolic import Dim

MODEL = nn.Sequential(nn.Linear(256, 4096), nn.GELU())


def rows(**bounds):
    return TensorSpec((Dim("B", **bounds), 256), device="cuda")


def test_it_fails_with_the_reason():
    assert_fits(MODEL, rows(), sizes={"B": 1000}, capacity="1GB", device="cuda")
    with pytest.raises(AssertionError, match=r"(?s)does not fit in 1.00 GiB on cuda:0 at B=50000.*gelu.*activations"):
        assert_fits(MODEL, rows(), sizes={"B": 50_000}, capacity="1GB", device="cuda")


def test_a_dimension_without_a_size_takes_its_largest():
    assert_fits(MODEL, rows(max=1000), device="cuda")
    with pytest.raises(AssertionError, match="B=9999996"):
        assert_fits(MODEL, rows(max=10**7, multiple_of=6), device="cuda")


def test_every_gpu_counts():
    with pytest.raises(AssertionError, match="on cuda:1"):
        assert_fits(lambda x: x.new_empty(1 << 40, device="cuda:1"), rows(max=4))


def test_bad_input():
    with pytest.raises(ValueError, match="B has no size"):
        assert_fits(MODEL, rows(), device="cuda")
    with pytest.raises(ValueError, match="a size for C"):
        assert_fits(MODEL, rows(), sizes={"C": 1}, device="cuda")
    with pytest.raises(ShapeError):
        assert_fits(MODEL, rows(), sizes={"B": 1})
