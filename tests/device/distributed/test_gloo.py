"""A trace on the fake group, against two real processes on gloo over the loopback interface."""

import pickle
import subprocess
import sys
from pathlib import Path

from meta_kernels import ShapeError, trace
from meta_kernels.distributed import fake_world
from meta_kernels.tensors.trees import leaves
from symbolic import dims, evaluate
from tests.device.distributed.calls import CALLS
from tests.device.distributed.gloo_rank import SIZES
from tests.device.distributed.programs import PROGRAMS
from tests.device.subclassed import is_like, outline
from tests.harness import T

B, S = dims("B S")


def run_for_real(folder):
    """What each rank found."""
    command = [sys.executable, "-m", "tests.device.distributed.gloo_rank"]
    ranks = [subprocess.Popen([*command, str(rank), folder], cwd=Path(__file__).parents[3]) for rank in (0, 1)]
    try:
        assert [process.wait(600) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in (0, 1)]


def check_local_shapes_and_collectives(real, name):
    results, exchanges = real[1][name]  # the last rank has the short end of an uneven shard
    with fake_world(2, rank=1):
        report = trace(PROGRAMS[name](), T(B, S, 8), hints=SIZES)
    for ours, eagers in zip(map(outline, leaves(report.at(SIZES))), results, strict=True):
        assert is_like(ours, eagers), f"{name}: {ours}, but eager gives {eagers}"
    ours = [(each.kind, evaluate(each.nbytes, SIZES)) for each in report.collectives]
    # DDP also tells the other ranks of its parameters' shapes and of its buckets, in a few bytes.
    kinds = {"all_reduce"} if name.startswith("ddp") else {kind for kind, _ in ours + exchanges} - {"barrier"}
    assert [x for x in ours if x[0] in kinds] == [x for x in exchanges if x[0] in kinds], name


def check_refusals(real, rank):
    def works(call):
        try:
            trace(call)
        except ShapeError:
            return False
        return True

    # The fake group takes the stacked forms that torch documents, which gloo lacks.
    expected = {name: real[rank][name] or name.endswith("stacked") for name in CALLS}
    with fake_world(2, rank):
        assert {name: works(call) for name, call in CALLS.items()} == expected


def test_two_real_ranks(tmp_path):
    """It is one test so that the processes start once, however the tests are spread over workers."""
    real = run_for_real(tmp_path)
    for name in PROGRAMS:
        check_local_shapes_and_collectives(real, name)
    for rank in (0, 1):
        check_refusals(real, rank)
    assert real[0]["traced on the real group"] == (T(2, 6, 8), T(4, 3, 8))
