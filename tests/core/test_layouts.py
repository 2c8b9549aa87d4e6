"""The stride algorithms, through the ops that stand on each: exact for known sizes, and sound for symbols."""

import itertools
import math
import random

import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, propagate
from symbolic import dims
from tests.harness.checks import COUNT, SEED, difference

aten = torch.ops.aten
A, B, C = dims("A B C")


def random_program(rng):
    """Views of a fresh tensor, then ops that read its layout. `n` are the sizes, and `x` the last result."""
    rank = rng.choice([2, 3, 4, 4])
    shape = [rng.choice(["n[0]", "n[1]", "n[2]", "1", "2", "3"]) for _ in range(rank)]

    def view():
        order, dim = rng.sample(range(rank), rank), rng.randrange(rank)
        return rng.choice([f"aten.permute.default(x, {order})"] * 2 + [f"aten.slice.Tensor(x, {dim}, 0, None, 2)", "x"])

    def other():
        sizes = [f"size(x, {dim})" if rng.random() < 0.7 else "1" for dim in range(rank)]
        return f"aten.empty_permuted.default([{', '.join(sizes)}], {rng.sample(range(rank), rank)})"

    readers = [
        lambda: "aten.neg.default(x)",
        lambda: f"aten.add.Tensor(x, {other()})",
        lambda: f"aten.add.Tensor({other()}, x)",
        lambda: "aten.clone.default(x)",
        lambda: f"aten.clone.default(aten.expand_as.default({other()}, x))",
        lambda: "aten.contiguous.default(x)",
        lambda: "aten.cat.default([x, x], 1)",
    ]
    last = rng.choice(
        ["aten.flatten.using_ints(x, 0, 1)", "aten.flatten.using_ints(x, -2)", "aten.view.default(x, [-1])", "x", "x"]
    )
    return [
        f"aten.empty.memory_format([{', '.join(shape)}])",
        view(),
        view(),
        rng.choice(readers)(),
        view(),
        rng.choice(readers)(),
        last,
    ]


def execute(lines, sizes, ops=aten):
    names = {"aten": ops, "n": sizes, "size": lambda x, dim: ops.sym_size.int(x, dim)}
    for line in lines:
        names["x"] = eval(line, names)
    return names["x"]


class Builder:
    """Stands for `aten`, and adds each call to a graph."""

    def __init__(self, graph, target=aten):
        self.graph, self.target = graph, target

    def __getattr__(self, name):
        return Builder(self.graph, getattr(self.target, name))

    def __call__(self, *args):
        return self.graph.call_function(self.target, args)


def graph_of(lines):
    graph = torch.fx.Graph()
    graph.output(execute(lines, [graph.placeholder(name) for name in "abc"], Builder(graph)))
    return graph


def eager(lines, sizes):
    try:
        return TensorSpec.from_tensor(execute(lines, sizes))
    except RuntimeError:
        return None


@pytest.mark.parametrize("share", range(4))
def test_chains_of_layout_choices(share):
    rng = random.Random(f"{SEED} {share}")
    held = []
    for _ in range(25 * COUNT):
        lines = random_program(rng)
        graph = graph_of(lines)
        try:
            report = propagate(graph, A, B, C)
        except ShapeError:
            report = None
        for sizes in itertools.product((1, 4), (1, 2, 5), (1, 3)):
            want, named = eager(lines, sizes), dict(zip("ABC", sizes, strict=True))
            try:
                assert propagate(graph, *sizes).outputs == want, (lines, sizes)
            except ShapeError:
                assert want is None, (lines, sizes)
            # A symbol that is 1 can sway a later guess at channels-last, a limit that docs/graphs.md states.
            may_be_swayed = 1 in sizes and want and any("cat" in line for line in lines) and lines[0].count(",") == 3
            if report and report.holds(named) and may_be_swayed:
                assert report.at(named).shape == want.shape, (lines, sizes)
            elif report and report.holds(named):
                assert want and not difference(want, report.at(named), named), (lines, sizes, want, report.outputs)
            if want and math.prod(sizes) in (4, 12, 15, 20):
                held.append(bool(report and report.holds(named)))
    assert sum(held) > 0.7 * len(held)


def test_merging_heads_needs_no_guard():
    lines = [
        "aten.empty.memory_format([n[0], 4, n[1], 8])",
        "aten.transpose.int(x, 1, 2)",
        "aten.reshape.default(x, [n[0], n[1], -1])",
    ]
    report = propagate(graph_of(lines), A, B, C)
    assert (report.outputs, report.guards, report.requirements) == (TensorSpec((A, B, 32)), (), ())


def test_two_symbols_broadcast_by_a_formula():
    report = propagate(graph_of(["aten.add.Tensor(aten.ones.default([n[0]]), aten.ones.default([n[1]]))"]), A, B, C)
    for a, b in itertools.product((1, 2, 3), repeat=2):
        sizes = {"A": a, "B": b, "C": 1}
        assert report.holds(sizes) == (a == b or 1 in (a, b))
        assert not report.holds(sizes) or report.at(sizes).shape == (max(a, b),)


def test_gaps_can_keep_a_tensor_from_looking_channels_last():
    lines = ["aten.empty.memory_format([2, n[0], 2, 3])", "aten.permute.default(x, [0, 3, 1, 2])"]
    lines += ["aten.slice.Tensor(x, 1, 0, None, 2)", "aten.cat.default([x, x], 1)"]
    assert propagate(graph_of(lines), A, B, C).at({"A": 5, "B": 1, "C": 1}) == eager(lines, (5, 1, 1))


@pytest.mark.parametrize("hint", [1, 4])
def test_at_batch_1_a_view_is_not_taken_for_channels_last(hint):
    graph = torch.fx.Graph()
    tokens, weight = graph.placeholder("tokens"), graph.placeholder("weight")
    image = graph.call_function(aten.view.default, (graph.call_function(aten.mT.default, (tokens,)), [-1, 6, 4, 5]))
    graph.output(graph.call_function(aten.conv2d.default, (image, weight)))
    report = propagate(graph, TensorSpec((A, 20, 6)), TensorSpec((3, 6, 2, 2)), hints={"A": hint})
    for batch in (1, 2):
        want = torch.fx.GraphModule({}, graph)(torch.ones(batch, 20, 6), torch.ones(3, 6, 2, 2))
        assert report.at({"A": batch}).stride[1:] == want.stride()[1:]
    assert [guard.origin.op for guard in report.guards] == ["aten.view" if hint == 1 else "aten.conv2d"]


def test_joining_heads_of_one_channel_needs_no_guard():
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    graph.output(graph.call_function(aten.cat.default, ([x, x], -1)))
    report = propagate(graph, TensorSpec((A, 1, B, 8), stride=(96 * B, 16, 96, 1)))
    assert (report.outputs, report.guards) == (TensorSpec((A, 1, B, 16)), ())
