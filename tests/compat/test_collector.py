import gc
import weakref

import torch

from meta_kernels import TensorSpec, trace
from meta_kernels.compat import collector


def chain(x):
    for _ in range(1000):
        x = torch.relu(x)
    return x


def test_a_large_run_is_collected_before_the_next_and_not_at_its_own_end(monkeypatch):
    monkeypatch.setattr(collector, "YOUNG_OBJECTS", 1000)
    monkeypatch.setattr(collector, "_has_frozen", False)
    gc.unfreeze()
    gc.collect()
    before = gc.get_stats()[-1]["collections"]
    report = trace(chain, TensorSpec((2,)))
    report.memory().at({})
    assert gc.get_stats()[-1]["collections"] == before
    run = weakref.ref(report._record.run)
    del report
    trace(torch.relu, TensorSpec((2,)))
    assert run() is None
