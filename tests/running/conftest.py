import gc
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from meta_kernels.core.target import find_target
from meta_kernels.running import supervisor
from meta_kernels.running.job import Job

# Scripts follow this line, so that their own first line is line 2.
PRELUDE = (
    "import os, sys, torch, torch.distributed as dist; from torch.utils.data import DataLoader; "
    "model = torch.nn.Linear(64, 64).cuda(); optimizer = torch.optim.SGD(model.parameters(), 0.1); "
    "step = lambda x: (optimizer.zero_grad(), model(x.cuda()).sum().backward(), optimizer.step()); "
    "x = torch.ones(4, 64)"
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(source, *arguments, capacity=1 << 30, prelude=PRELUDE, timeout=120, **options):
        Path("train.py").write_text(prelude + "\n" + dedent(source).lstrip("\n"))
        if "gc.collect" in source:
            gc.collect()  # or the fork would take the refusals that earlier tests have left for its own
        return supervisor.run(Job("train.py", arguments, find_target("A100"), capacity, timeout=timeout, **options))

    return run


def lines(outcome):
    return [frame.line for frame in outcome.failure.stack if frame.file.endswith("train.py")]
