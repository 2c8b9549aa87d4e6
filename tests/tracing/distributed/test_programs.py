"""Traces on the fake group, against eager on the same group."""

import pytest

from meta_kernels.distributed import fake_world
from symbolic import dims
from tests.harness import T
from tests.tracing.distributed.programs import PROGRAMS
from tests.tracing.subclassed import like_eager

B, S = dims("B S")


@pytest.mark.parametrize("name", ["redistribution", "sharded_ops", "sequence_parallel", "fsdp_and_tensor_parallel"])
def test_the_last_rank_of_four(name):
    with fake_world(4, 3):
        like_eager(PROGRAMS[name](), T(B, S, 8), sizes=({"B": 8, "S": 12}, {"B": 1, "S": 5}))
