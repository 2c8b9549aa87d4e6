"""Steps that share their arguments, as replayed ones do, against steps that each have their own."""

import pytest

from meta_kernels import target, trace
from symbolic import dims
from tests.costs.programs import PROGRAMS, SIZES


@pytest.mark.parametrize("name", ["AdamW in a loop", "math attention with a mask"])
def test_shared_arguments_change_no_figure(name):
    with target("A100"):
        own, shared = (trace(PROGRAMS[name], *dims("B S")) for _ in range(2))
    objects = {}  # also between different ops, which must not get each other's plan
    for step in shared._costs.analysis._run.steps:
        step.args, step.kwargs, step.result = (
            objects.setdefault(repr(each), each) for each in (step.args, step.kwargs, step.result)
        )
    assert shared.memory().peak == own.memory().peak
    assert shared.memory().timeline(SIZES[0]) == own.memory().timeline(SIZES[0])
    assert shared.memory().at(SIZES[0]) == own.memory().at(SIZES[0])
