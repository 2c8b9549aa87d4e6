"""Holds today's plans against the launches that a dry run of the CUDA build counted for them."""

import json

import pytest

from tests.compile_backend.record import OPTIMIZERS, PROGRAMS, TABLE, planned_calls

ROWS = json.loads(TABLE.read_text())


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_plan_is_the_one_that_was_counted(name):
    assert planned_calls(*PROGRAMS[name]) == ROWS[name]["calls"]
    assert ROWS[name]["meta_eager"] <= ROWS[name]["eager"]


def test_the_counts():
    division, momentum = ROWS["_foreach_div_, 200 tensors of two dtypes"], ROWS["momentum, 100 parameters"]
    assert division["eager"] == 200 and division["meta_eager"] <= 4
    assert momentum["eager"] >= 20 * momentum["meta_eager"]
    assert all(row["meta_eager"] <= row["dynamo"] for row in ROWS.values())


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_needs_few_launches(name):
    """Dynamo keeps the counts of steps on the GPU, so a call on lists needs a few more than in eager."""
    most = 2 if name.startswith("Adam") and "Adamax" not in name else ROWS[name]["eager"] + 5 * ("False" not in name)
    assert ROWS[name]["meta_eager"] <= most
