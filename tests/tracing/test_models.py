"""Each family is traced once, forward and backward, and that one answer is held against eager at other sizes."""

import pytest
import torch

from meta_kernels import TensorSpec, trace
from meta_kernels.report.trees import leaves
from tests.models import FAMILIES
from tests.tracing.eager import assert_like_eager


def training_step(model):
    def step(inputs):
        model.zero_grad()
        outputs = [x for x in leaves(model(**inputs)) if isinstance(x, torch.Tensor)]
        sum(x.mean() for x in outputs).backward()
        return outputs, [parameter.grad for parameter in model.parameters()]

    return step


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    family = FAMILIES[name]
    step = training_step(family.build().train())
    report = trace(step, family.specs())
    on_cuda = trace(step, family.specs("cuda"), device="cuda")
    assert_like_eager(report, step, [family.specs()], *family.sizes)
    for sizes in family.sizes:
        for want, got in zip(leaves(report.at(sizes)), leaves(on_cuda.at(sizes)), strict=True):
            assert got is want or (got.shape, got.dtype, got.device) == (
                want.shape,
                want.dtype,
                TensorSpec((), device="cuda").device,
            )
