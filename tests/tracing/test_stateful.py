import itertools
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from meta_kernels import ShapeError, TensorSpec, trace
from meta_kernels.testing import verify
from symbolic import dims
from tests.tracing.stateful import build

pytestmark = pytest.mark.usefixtures("settable_flags")
B, S = dims("B S")
POINTS = [{"B": b, "S": s} for b, s in itertools.product((1, 2, 3), (1, 2, 3, 4, 6, 7))]
SEEDS = range(int(os.environ.get("TEST_PROGRAMS", 80)))


def eager(program, point):
    try:
        return tuple(program(torch.ones(point["B"], point["S"])).shape)
    except (RuntimeError, IndexError):
        return None
    finally:
        torch.backends.cudnn.benchmark = False


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_is_answered_as_its_first_call_in_eager(seed):
    program, truth = build(seed), [eager(build(seed), point) for point in POINTS]
    verdict = verify(program, TensorSpec((B, S)))
    if verdict.status == "proved":
        assert None not in truth
    else:
        assert verdict.status == "refuted" and eager(build(seed), verdict.counterexample) is None, verdict
    try:
        report = trace(program, TensorSpec((B, S)), hints=POINTS[-2])
    except ShapeError:
        assert truth[-2] is None
    else:
        held = [(point, shape) for point, shape in zip(POINTS, truth, strict=True) if report.holds(point)]
        assert all(report.at(point).shape == shape for point, shape in held)
        assert report.holds(POINTS[-2]) == (truth[-2] is not None)
    assert not torch.backends.cudnn.benchmark
    assert eager(program, POINTS[-2]) == truth[-2]


PROGRAMS = [
    lambda x: F.group_norm(x.new_ones(2, 12, 3), x.shape[0]),
    lambda x: F.unfold(x.new_ones(1, 1, 64, 64), x.shape[1], stride=x.shape[1]),
    lambda x: F.pixel_shuffle(x.new_ones(1, 36, 2, 2), x.shape[0]),
    lambda x: F.pad(x, (0, x.shape[0])).roll(x.shape[1], 1),
    *map(build, range(100, 108)),
]


def answer(program, point=POINTS[-3]):
    try:
        report = trace(program, TensorSpec((B, S)), hints=point)
    except ShapeError as error:
        return error.reason
    return str((report.outputs, [str(each.condition) for each in (*report.guards, *report.requirements)]))


def print_each_from_a_new_process():
    torch.optim.SGD([torch.ones(1)]).step()  # its imports are slow
    for program in PROGRAMS:
        if not (child := os.fork()):
            print(answer(program), flush=True)
            os._exit(0)
        os.waitpid(child, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_an_answer_does_not_depend_on_earlier_programs():
    code = f"import {__name__} as tests; tests.print_each_from_a_new_process()"
    fresh = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    for program, point in itertools.product(PROGRAMS, POINTS[6:]):
        answer(program, point)
    assert list(map(answer, PROGRAMS)) == fresh.splitlines()
