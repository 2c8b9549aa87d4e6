"""Checks that every decomposition must pass."""

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Calls(TorchDispatchMode):
    """Records each op with its arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append((op, args))
        return op(*args, **(kwargs or {}))


def check_traceable(function, *inputs):
    """It mutates nothing, and gives eager's answer under FakeTensor, a symbolic trace and `torch.compile`."""
    with Calls() as calls:
        expected = function(*inputs)
    assert not [op for op, _ in calls.seen if op._schema.is_mutable]

    with FakeTensorMode() as mode:
        fakes = function(*map(mode.from_tensor, inputs))
    assert [(x.shape, x.dtype) for x in tree_leaves(fakes)] == [(x.shape, x.dtype) for x in tree_leaves(expected)]

    for tracing_mode in ("real", "symbolic"):
        assert_close(make_fx(lambda *xs: function(*xs), tracing_mode=tracing_mode)(*inputs)(*inputs), expected)
    torch.compiler.reset()
    assert_close(torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)(*inputs), expected)
