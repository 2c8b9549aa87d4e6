import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from meta_kernels import TensorSpec
from meta_kernels.fake import enabled, from_spec, to_spec
from symbolic import Dim, dims, evaluate
from tests.fake.modes import hinted, symbolic_mode

B, S = dims("B S")


@pytest.mark.parametrize(
    "spec",
    [
        TensorSpec(()),
        TensorSpec((2, 0, 3), torch.int8),
        TensorSpec((2, 3), torch.complex64, "cuda:1", (1, 4), 5, is_conj=True),
        TensorSpec((B, S, 8), requires_grad=True),
        TensorSpec((B, (S - 1) // 2 + 1), stride=(S, 2), storage_offset=B),
        TensorSpec((Dim("N", 0, 64, 8),), device="meta"),
    ],
    ids=str,
)
def test_round_trip(spec):
    (mode,) = symbolic_mode()
    assert to_spec(from_spec(spec, mode)) == spec


def test_a_dimension_is_one_symbol_with_its_bounds():
    (mode,) = symbolic_mode()
    x = from_spec(TensorSpec((B, Dim("N", 4, 64))), mode, hints={"B": 1, "N": 9})
    y = from_spec(TensorSpec((S, B)), mode)
    span = mode.shape_env.var_to_range[x.shape[1].node.expr]
    assert ([hinted(n) for n in x.shape], span.lower, span.upper) == ([1, 9], 4, 64)
    with enabled(), mode:
        assert to_spec(torch.cat([y @ x, x])).shape == (S + B, Dim("N", 4, 64))
    assert not mode.shape_env.guards


def test_torchs_symbols_become_dimensions_and_return():
    mode, n = symbolic_mode(9)
    with mode:
        x = torch.empty(n // 2, 3, n)
    spec = to_spec(x)
    assert [evaluate(size, {str(n): 11}) for size in spec.shape] == [5, 3, 11]
    assert from_spec(spec, mode).shape[0].node.expr == x.shape[0].node.expr


def test_bad_input():
    with pytest.raises(TypeError, match="takes a FakeTensor"):
        to_spec(torch.ones(1))
    with pytest.raises(TypeError, match="must be a FakeTensorMode"):
        from_spec(TensorSpec((2,)), None)
    with pytest.raises(ValueError, match="shape_env"):
        from_spec(TensorSpec((B,)), FakeTensorMode())
    with pytest.raises(ValueError, match="outside its bounds"):
        from_spec(TensorSpec((B,)), symbolic_mode()[0], hints={"B": 0})
