"""Holds traces against the programs that were recorded on each GPU. A table's name says whether it was a real one."""

import random

import pytest

import meta_kernels
from meta_kernels import ShapeError, trace
from meta_kernels.core.target import SINCE_2_13
from tests.cuda.programs import record
from tests.harness.checks import COUNT, SEED

TABLES = sorted(record.FOLDER.glob("*.json.gz"))


def answer(program):
    try:
        return record.described(trace(program, device="cuda").outputs)
    except ShapeError as error:
        return f"refused: {error.reason}"


def faults(table, names):
    programs, found = record.programs(table["seed"], table["scale"]), []
    with meta_kernels.target(table["gpu"]):
        for name in names:
            want, got = table["rows"][name], answer(programs[name])
            if not record.agree(got, want):
                found.append(f"{name}\n    eager {want}\n    ours  {got}")
    return found


@pytest.mark.skipif(not SINCE_2_13, reason="earlier releases pick other kernels")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", TABLES, ids=lambda path: path.name.removesuffix(".json.gz"))
def test_traces_give_the_recorded_results(path):
    table = record.read(path)
    names = sorted(table["rows"])
    count = COUNT * (60 if table["source"] == "gpu" else 20)
    found = faults(table, random.Random(f"{SEED} {path.name}").sample(names, min(count, len(names))))
    assert not found, "\n".join(found[:6])
