"""Holds traces against the programs that were recorded on each GPU. A table's name says whether it was a real one."""

import random

import pytest
import torch

import meta_kernels
from meta_kernels import ShapeError, trace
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
            if got != want and not (got.startswith("refused") and want.startswith("refused")):
                found.append(f"{name}\n    eager {want}\n    ours  {got}")
    return found


@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="other releases pick other kernels")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", TABLES, ids=lambda path: path.name.removesuffix(".json.gz"))
def test_traces_give_the_recorded_results(path):
    table = record.read(path)
    names = sorted(table["rows"])
    count = COUNT * (60 if table["source"] == "gpu" else 20)
    found = faults(table, random.Random(f"{SEED} {path.name}").sample(names, min(count, len(names))))
    assert not found, "\n".join(found[:6])
