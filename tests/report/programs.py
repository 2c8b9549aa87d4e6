"""Programs for the tests of a report's forms."""

import pytest
import torch
from torch import fx, nn

from meta_kernels import ShapeError, TensorSpec, propagate, trace
from symbolic import Dim

aten = torch.ops.aten
B, S, K = Dim("B"), Dim("S", max=512, multiple_of=2), Dim("K")


def example(columns=K):
    """A graph written out node by node, so that its stored reports change only when their format does."""
    graph = fx.Graph()

    def call(op, *args, module, line, code):
        node = graph.call_function(op, args)
        node.meta["nn_module_stack"] = {module: (module, "Layer")}
        node.meta["stack_trace"] = f'  File "src/model.py", line {line}, in forward\n    {code}\n'
        return node

    x, w = graph.placeholder("x"), graph.placeholder("w")
    turned = call(aten.t.default, w, module="head.project", line=10, code="y = x @ w.t()")
    y = call(aten.mm.default, x, turned, module="head.project", line=10, code="y = x @ w.t()")
    best = call(aten.max.dim, y, 1, module="head", line=20, code="best = y.max(1)")
    hits = call(aten.nonzero.default, y, module="head", line=21, code="hits = y.nonzero()")
    flat = call(aten.squeeze.dim, y, 0, module="tail", line=30, code="return y.squeeze(0)")
    graph.output({"flat": flat, "rest": (best, hits, graph.call_function(aten.sym_size.int, (x, 0)), None)})
    return propagate(graph, TensorSpec((B, 8), device="cuda"), TensorSpec((S, columns), device="cuda"))


def partial(run, *args, error=ShapeError):
    with pytest.raises(error) as caught:
        run(*args)
    return caught.value.report


def training_step():
    model = nn.Sequential(nn.Sequential(nn.Linear(8, 16), nn.ReLU()), nn.Linear(16, 4))
    model.register_forward_hook(lambda module, args, out: out.sum().backward())
    return trace(model, TensorSpec((B, 8)))


def named(name):
    """Fails inside a module with that name."""
    model = nn.Sequential()
    model.add_module(name, nn.Linear(3, 3))
    return partial(trace, model, TensorSpec((B, 8)))


def chain(length):
    graph = fx.Graph()
    node = graph.placeholder("x")
    for _ in range(length - 1):
        node = graph.call_function(aten.relu.default, (node,))
    graph.output(node)
    return propagate(graph, TensorSpec((B, S)))
