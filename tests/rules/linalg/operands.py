"""Operands for the linear algebra tests."""

import torch

from tests.harness import T, f16, i64

# Eager's checks differ in whether they come before its early return for empty input.
EMPTY = [T(0, 0), T(0, 3, 3), T(0, 0, dtype=f16), T(0, 0, dtype=i64)]
SQUARE = [T(3, 3), T(2, 4, 3, 3), T(3, 4), *EMPTY]
ANY = [T(3, 4), T(2, 5, 3), T(2, 0, 3), T(3), *EMPTY]


def identity(*batch, order=3):
    """For the ops that raise unless the matrix is positive definite."""
    return torch.eye(order).repeat(*batch, 1, 1)


def pivots(*shape):
    return torch.ones(shape, dtype=torch.int32)
