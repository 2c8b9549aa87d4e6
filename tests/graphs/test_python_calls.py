"""Graphs as Dynamo makes them, whose nodes call torch's Python API."""

import operator

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, symbolic_trace

from meta_kernels import ShapeError, TensorSpec, UnsupportedOp, propagate
from symbolic import dims

N, M = dims("N M")


def captured(fn, *inputs):
    graphs = []
    torch.compiler.reset()
    torch.compile(fn, backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)(*inputs)
    return graphs[0]


def test_equal_numbers_of_other_types_are_not_one_call():
    graph = symbolic_trace(lambda x: (x + 1, x + 1.0, x + True, x[1:], x[:1], x[1], x[True]))
    x = torch.ones(3, dtype=torch.bool)
    assert list(propagate(graph, x).outputs) == list(map(TensorSpec.from_tensor, graph(x)))


def test_each_call_that_reads_values_has_its_own_size():
    first, second = propagate(symbolic_trace(lambda x: (x.nonzero(), x.nonzero())), TensorSpec((N,))).outputs
    assert first.shape != second.shape


def test_a_repeated_call_aliases_its_own_input():
    report = propagate(symbolic_trace(lambda x, y: (x.t(), y.t())), TensorSpec((N, M)), TensorSpec((N, M)))
    assert report.aliases("t", "x") and report.aliases("t_1", "y") and not report.aliases("t_1", "x")


def test_contiguous_may_return_what_is_contiguous_at_some_sizes():
    report = propagate(symbolic_trace(lambda x: x.t().contiguous()), TensorSpec((N, M)))
    assert report.aliases("contiguous", "x")


def test_a_change_of_shape_reaches_every_name_for_the_tensor():
    def fn(x):
        y = x.add_(1)
        x.t_()
        return y + 1

    assert propagate(symbolic_trace(fn), TensorSpec((2, 3))).outputs.shape == (3, 2)


def test_autocast_is_the_callers_until_the_graph_sets_it():
    def fn(x):
        outer = x @ x
        with torch.autocast("cpu", enabled=False):
            inner = x @ x
        return outer, inner, x @ x

    graph = captured(fn, torch.ones(2, 2))
    with torch.autocast("cpu"):
        outputs = propagate(graph, TensorSpec((N, N))).outputs
        assert torch.is_autocast_enabled("cpu")
    assert [x.dtype for x in outputs] == [torch.bfloat16, torch.float32, torch.bfloat16]


def test_an_autograd_function_is_its_forward():
    class Outer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x[:, None] * x

        @staticmethod
        def backward(ctx, grad):
            return (grad + grad.T) @ ctx.saved_tensors[0]

    graph = captured(lambda x: Outer.apply(x) + 1, torch.ones(3, requires_grad=True))
    assert propagate(graph, TensorSpec((N,))).outputs[0].shape == (N, N)


def test_a_size_built_in_the_graph():
    graph = Graph()
    x = graph.placeholder("x")
    size = graph.call_function(torch.Size, ([graph.call_method("size", (x, 1)), -1],))
    graph.output(graph.call_method("view", (x, size)))
    assert propagate(graph, TensorSpec((N, M))).outputs.shape == (M, N)


def test_a_backward_call_is_not_refused():
    with pytest.raises(UnsupportedOp, match="needs autograd"):
        propagate(symbolic_trace(lambda x: x.sum().backward()), TensorSpec((N,), requires_grad=True))


def test_the_callers_fake_mode_sees_nothing():
    graph = symbolic_trace(lambda x: x.to(torch.float64).flatten() + x.new_ones(1))
    with FakeTensorMode() as mode:
        assert propagate(graph, TensorSpec((N, 2))).outputs == TensorSpec((2 * N,), torch.float64)
        assert torch.ones(1).fake_mode is mode


def test_a_call_that_changes_torchs_state_is_not_run():
    graph = Graph()
    graph.call_function(torch.set_default_dtype, (torch.float64,))
    graph.output(graph.call_function(torch.ones, (2,)))
    with pytest.raises(UnsupportedOp, match="set_default_dtype"):
        propagate(graph)
    assert isinstance(propagate(graph, keep_going=True).outputs, UnsupportedOp)
    assert torch.get_default_dtype() is torch.float32


def test_keep_going_answers_for_what_does_not_use_an_unknown():
    graph = symbolic_trace(lambda x, y: (x.to_sparse() + y, x @ y))
    report = propagate(graph, TensorSpec((N, N)), TensorSpec((N, N)), keep_going=True)
    assert isinstance(report["to_sparse"], UnsupportedOp) and report["add"] is report["to_sparse"]
    assert report["matmul"] == TensorSpec((N, N)) and report.aliases("add", "y")
    with pytest.raises(ShapeError, match="matmul"):
        propagate(graph, TensorSpec((2, 3)), TensorSpec((2, 3)), keep_going=True)


def test_keep_going_forgets_a_tensor_that_an_unknown_call_may_resize():
    graph = Graph()
    x, unknown = graph.placeholder("x"), graph.placeholder("unknown")
    graph.call_method("resize_as_", (x, unknown))
    graph.output(graph.call_function(operator.getitem, (x, 5)))
    cause = UnsupportedOp("a subclass")
    assert propagate(graph, TensorSpec((2,)), cause, keep_going=True).outputs is cause
