import subprocess
import sys

SCRIPT = """
import math, sys, torch
from meta_kernels import TensorSpec, trace
from symbolic import Dim

x, model, sqrt = TensorSpec((Dim("B"), 3)), torch.nn.Linear(3, 2), math.sqrt
before = set(sys.modules)
trace(lambda x: model(x).sum().backward(), x)
assert not [name for name in set(sys.modules) - before if name.startswith(("torch._dynamo", "torch.testing"))]

def step(x):
    optimizer = torch.optim.SGD(model.parameters())  # it imports Dynamo
    torch.compile(model, backend=lambda *_: 1 / 0)(x / math.sqrt(x.shape[0])).sum().backward()
    optimizer.step()

report = trace(step, x)
assert not report.guards and math.sqrt is sqrt and "torch._dynamo" in sys.modules
compiled = torch.compile(lambda x: x * math.sqrt(x.shape[0]), backend="eager", fullgraph=True, dynamic=True)
assert compiled(torch.ones(4)).tolist() == [2] * 4
"""

FIRST_IMPORT = """
import torch
from torch.utils.checkpoint import checkpoint
from meta_kernels import TensorSpec, trace

def step(x):
    checkpoint(torch.sin, x * 2, use_reentrant=False).sum().backward()  # it imports Dynamo
    return x.repeat(200)

first, second = (trace(step, TensorSpec((1000,), requires_grad=True)).memory().at({}).requested for _ in range(2))
assert first == second, (first, second)
"""


def check(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_dynamo_is_imported_only_by_a_program_that_needs_it():
    check(SCRIPT)


def test_its_import_keeps_no_tensor_alive():
    check(FIRST_IMPORT)
