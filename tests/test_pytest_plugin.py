import os
import subprocess
import sys
from pathlib import Path

import pytest

from meta_kernels import TensorSpec
from meta_kernels.pytest_plugin import pytest_assertrepr_compare
from symbolic import dims

B, S = dims("B S")
FAILING = """
import torch
from meta_kernels import TensorSpec, trace
from meta_kernels.testing import assert_shapes

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.Linear(4, 4)(x)

def test_error():
    trace(Model(), TensorSpec((2, 3)))

def test_bad_input():
    assert_shapes(Model(), TensorSpec((2, 4)), assume=[True])

def test_difference():
    assert TensorSpec((2, 3)) == TensorSpec((2, 4))
"""


def run_pytest(folder, source):
    (folder / "test_it.py").write_text(source)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "meta_kernels.pytest_plugin", "--tb=short", "-q"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_a_run_that_does_not_use_it_imports_no_torch(tmp_path):
    source = "import sys\ndef test_a(): assert [1] == [2]\ndef test_b(): assert 'torch' not in sys.modules"
    assert "1 failed, 1 passed" in run_pytest(tmp_path, source)


def test_failures_show_only_the_users_frames(tmp_path):
    text = run_pytest(tmp_path, FAILING)
    assert "3 failed" in text and "shape[1]: 3 != 4" in text
    frames = [line for line in text.splitlines() if ": in " in line and not line.startswith("E")]
    assert [frame.rpartition(" ")[2] for frame in frames] == [
        "test_error",
        "forward",
        "test_bad_input",
        "test_difference",
    ]


@pytest.mark.parametrize(
    ("left", "right", "lines"),
    [
        (TensorSpec((B, S)), TensorSpec((B, S + 1), device="cuda"), ["shape[1]: S != S + 1", "device: cpu != cuda:0"]),
        (TensorSpec((B, S)), TensorSpec((B, S), stride=(1, B)), ["stride: (S, 1) != (1, B)"]),
        ({"y": [TensorSpec((B,)), 1]}, {"y": [TensorSpec(()), 2]}, ["['y'][0].shape: (B,) != ()", "['y'][1]: 1 != 2"]),
    ],
)
def test_differences(left, right, lines):
    assert pytest_assertrepr_compare("==", left, right)[1:] == lines


def test_other_comparisons_are_left_to_pytest():
    assert pytest_assertrepr_compare("==", [1], [2]) is None
    assert pytest_assertrepr_compare("!=", TensorSpec((B,)), TensorSpec((B,))) is None
