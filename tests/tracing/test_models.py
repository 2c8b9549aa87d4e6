"""Each family is traced once, forward and backward, and that one answer is held against eager at other sizes."""

import pytest
import torch

from meta_kernels import TensorSpec, Undecided, trace
from meta_kernels.tensors.trees import leaves
from symbolic import dims
from tests.harness.checks import COUNT
from tests.models import DECODER, FAMILIES, MASKED, from_config
from tests.tracing.eager import assert_like_eager, training_step
from tests.tracing.families import MORE_FAMILIES

ALL = FAMILIES | dict(list(MORE_FAMILIES.items())[:: 1 if COUNT >= 32 else 8])
B, S = dims("B S")


@pytest.mark.parametrize("name", ALL)
def test_family_in_eval_mode(name):
    family = ALL[name]
    model = family.build().eval()
    forward = torch.no_grad()(lambda inputs: model(**inputs))
    assert_like_eager(trace(forward, family.specs()), forward, [family.specs()], family.sizes[0])


def test_a_cache_comes_out_and_goes_back_in_as_specs():
    model = from_config("Llama", **DECODER)().eval().requires_grad_(False)
    prompt = trace(model, TensorSpec((B, S), torch.int64), use_cache=True).outputs.past_key_values
    report = trace(model, TensorSpec((B, 1), torch.int64), past_key_values=prompt, use_cache=True)
    assert prompt.layers[1].keys.shape == (B, 2, S, 8)
    assert report.at({"B": 1, "S": 4}).past_key_values.layers[1].keys == TensorSpec((1, 2, 5, 8))


def test_a_loop_over_the_chosen_experts_names_its_line():
    model = from_config("Mixtral", **DECODER, num_local_experts=4)()
    model.set_experts_implementation("eager")
    with pytest.raises(Undecided, match=r"(?s)layers.0.mlp.experts: for expert_idx in expert_hit.*came from.*nonzero"):
        trace(model, **{name: TensorSpec(*spec) for name, spec in MASKED.items()})


@pytest.mark.parametrize("name", ALL)
def test_family(name):
    family = ALL[name]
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
