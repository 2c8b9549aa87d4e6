import pytest
import torch

from meta_kernels import TensorSpec, infer, trace
from symbolic import Dim

B = Dim("B")
LIBRARY = torch.library.Library("python_kernels", "DEF")
for _name, _key in {"meta": "Meta", "composite": "CompositeImplicitAutograd"}.items():
    LIBRARY.define(f"{_name}(Tensor x) -> Tensor")
    LIBRARY.impl(_name, lambda x: torch.empty(x.shape[0], 3, device=x.device), _key)


@pytest.mark.parametrize("name", ["meta", "composite"])
def test_a_kernel_written_in_python_answers_for_its_op(name):
    op, x = getattr(torch.ops.python_kernels, name), TensorSpec((B, 4), device="cuda")
    expected = TensorSpec((B, 3), device="cuda")
    assert infer(op, x) == trace(op, x).outputs == expected
    with torch.inference_mode():
        assert trace(op, x).outputs == expected
