import itertools

import pytest
import torch

from meta_kernels import ShapeError, TensorSpec
from meta_kernels.core.dtypes import COMPLEX32, FLOAT8, STANDARD, WIDE_UNSIGNED, can_cast, promote_types, result_type


def outcome(function, *args, error=RuntimeError):
    try:
        return function(*args)
    except error:
        return "refused"


def test_promotion_and_casting_of_every_pair():
    for a, b in itertools.product(STANDARD | COMPLEX32 | WIDE_UNSIGNED | FLOAT8, repeat=2):
        assert outcome(promote_types, a, b, error=ShapeError) == outcome(torch.promote_types, a, b), (a, b)
        assert can_cast(a, b) == torch.can_cast(a, b), (a, b)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_tensors_outrank_zero_dim_tensors_and_numbers():
    operands = [torch.ones(shape, dtype=dtype) for shape in ((2,), ()) for dtype in STANDARD] + [True, 1, 1.0, 1j]
    for pair in itertools.product(operands, repeat=2):
        specs = [TensorSpec.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in pair]
        assert result_type(*specs) == torch.result_type(*pair), specs
