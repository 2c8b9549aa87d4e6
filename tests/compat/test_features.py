"""A release of torch that differs from the tested ones."""

import subprocess
import sys
import textwrap

import pytest
import torch

from meta_kernels import TensorSpec, UnsupportedOp, trace
from meta_kernels.compat import releases
from meta_kernels.testing import verify
from symbolic import dims

WITHOUT_A_TARGET = """
    import io, torch
    import torch.utils.data._utils.collate as collate
    del collate.default_collate_fn_map
    from meta_kernels import TensorSpec, UnsupportedOp, trace
    from meta_kernels.cli.doctor import failed_features
    from symbolic import dims

    try:
        trace(lambda: iter(torch.utils.data.DataLoader(range(4))))
    except UnsupportedOp as error:
        print(error)
    print(trace(torch.nn.Linear(3, 5).forward, TensorSpec((*dims("B"), 3))).at({"B": 2}).shape)
    trace(lambda x: torch.save(x, io.BytesIO()), TensorSpec((3,), device="cuda"))
    print([line.partition(":")[0] for line in failed_features()])
"""


def test_a_missing_target_stops_its_feature_alone():
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(WITHOUT_A_TARGET)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refusal, shape, failed = done.stdout.splitlines()
    assert refusal.startswith("DataLoader is not supported on torch") and "default_collate_fn_map" in refusal
    assert (shape, failed) == ("(2, 5)", "['DataLoader']")


def test_an_untested_release_is_an_assumption(monkeypatch):
    x = TensorSpec((*dims("B"), 3))
    assert not trace(torch.relu, x).assumptions
    monkeypatch.setattr(releases, "TESTED", ((1, 0),))
    for answer in trace(torch.relu, x), verify(torch.relu, x):
        assert f"torch {torch.__version__} is untested" in str(answer)


def test_an_untested_release_is_blamed_for_a_failed_import(monkeypatch):
    with pytest.raises(ImportError), releases.blaming_untested():
        from torch import _gone
    monkeypatch.setattr(releases, "TESTED", ((1, 0),))
    with pytest.raises(UnsupportedOp, match="_gone"), releases.blaming_untested():
        from torch import _gone  # noqa: F401
