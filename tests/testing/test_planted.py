import itertools

import pytest
import torch

from meta_kernels.testing import verify
from symbolic import evaluate
from tests.testing.eager import passes_in_eager
from tests.testing.planted import BUGS


def can_run(bug):
    return torch.cuda.is_available() or not any(x.is_cuda for x in bug.inputs)


def grid(bug):
    dims = sorted({dim for x in bug.inputs for n in x.shape for dim in getattr(n, "symbols", ())}, key=str)
    for steps in itertools.product((0, 1, 4, 7), repeat=len(dims)):
        yield {dim.name: dim.min + step for dim, step in zip(dims, steps, strict=True)}


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_is_refuted_where_eager_fails(name):
    bug = BUGS[name]
    verdict = verify(bug.buggy, *bug.inputs, returns=bug.returns)
    assert verdict.status == "refuted", str(verdict)
    assert verdict.origin.file.endswith("planted.py"), str(verdict)
    if not can_run(bug):
        assert "cuda:0" in verdict.reason and "cpu" in verdict.reason
        return
    assert not passes_in_eager(bug.buggy, bug.inputs, bug.returns, verdict.counterexample)
    assert passes_in_eager(bug.buggy, bug.inputs, bug.returns, bug.usual)
    for sizes in (bug.usual, *grid(bug)):
        assert evaluate(verdict.works_if, sizes) == passes_in_eager(bug.buggy, bug.inputs, bug.returns, sizes), sizes


@pytest.mark.parametrize("name", BUGS)
def test_the_mended_twin_is_proved(name):
    bug = BUGS[name]
    verdict = verify(bug.mended, *bug.inputs, returns=bug.returns)
    assert verdict.status == "proved", str(verdict)
    assert not can_run(bug) or all(passes_in_eager(bug.mended, bug.inputs, bug.returns, sizes) for sizes in grid(bug))
