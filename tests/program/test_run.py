import itertools
import random

import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from meta_kernels import ShapeError, TensorSpec, propagate, trace
from symbolic import dims
from tests.harness import T
from tests.harness.checks import COUNT, SEED
from tests.program.programs import COLUMNS, ROWS, random_graph

B, S = dims("B S")
INPUTS = [T(ROWS, COLUMNS)] * 2


def pairs(items, share):
    return [share(a, b) for a, b in itertools.combinations(items, 2)]


def in_eager(module):
    try:
        results = module(torch.ones(ROWS, COLUMNS), torch.ones(ROWS, COLUMNS))
    except (RuntimeError, IndexError):
        return None
    return tuple(map(TensorSpec.from_tensor, results)), pairs(results, torch._C._is_alias_of)


def with_copies(module):
    """Ends the graph with a view of each result, which shows the storage that it has by then."""
    graph, output = module.graph, module.graph.output_node()
    with graph.inserting_before(output):
        output.args = (tuple(graph.call_function(torch.ops.aten.alias.default, (x,)) for x in output.args[0]),)
    module.recompile()
    return module


def by(front_end, module):
    try:
        report = front_end(module, *INPUTS)
    except ShapeError:
        return None
    return tuple(report.outputs), pairs(report.steps[-len(report.outputs) :], report.aliases)


@pytest.mark.parametrize("is_python", [False, True])
def test_traces_graphs_and_eager_agree(is_python):
    refused = []
    for number in range(100 * COUNT):
        module = with_copies(random_graph(random.Random(f"{SEED} {number}"), is_python=is_python))
        want = in_eager(module)
        assert by(trace, module) == want, module.code
        assert by(propagate, module) == want, module.code
        refused.append(want is None)
    assert 0.2 < sum(refused) / len(refused) < 0.8


def test_an_overlapping_write_is_a_requirement_in_both():
    def shift(x):
        return x[1:].add_(x[:-1])

    for report in (trace(shift, T(S)), propagate(fx.symbolic_trace(shift), T(S))):
        assert [report.holds({"S": size}) for size in (1, 2, 3)] == [True, True, False]


def test_a_trace_frees_a_storage_when_eager_would():
    def step(x):
        y = x.sin().cos()
        return y.view(-1).exp()

    steps = trace(step, T(B, 3))._record.run.steps
    assert [step.op for step in steps] == ["input", "aten.sin", "aten.cos", "aten.view", "aten.exp"]
    storages = [step.results[0].storage for step in steps]
    assert [(s.made, s.freed) for s in storages] == [(0, None), (1, 3), (2, 5), (2, 5), (4, None)]
    assert storages[1].nbytes == 12 * B and steps[3].named()["self"] is steps[2].results[0]


def test_autograd_keeps_what_it_saves():
    steps = trace(lambda x: x.requires_grad_().neg().sin().neg(), T(B))._record.run.steps
    assert [step.results[0].storage.freed for step in steps[1:]] == [None, 4, None]


def test_a_graph_frees_a_storage_after_its_last_use():
    steps = propagate(make_fx(lambda x: x.sin().cos().relu_().exp())(torch.ones(2)), T(B))._record.run.steps
    assert [(x.storage.freed, x.storage.version) for step in steps for x in step.results] == [
        (None, 0),
        (3, 0),
        (5, 1),
        (5, 1),
        (None, 0),
    ]


def test_batch_norm_writes_its_statistics():
    steps = trace(nn.BatchNorm1d(3), T(4, 3))._record.run.steps
    assert [len(step.written) for step in steps if "batch_norm" in step.op] == [2]


def test_a_switch_flipped_in_a_trace_is_heeded():
    def twice(x):
        first = x / 2
        torch.set_default_dtype(torch.float64)
        return first.dtype, (x / 2).dtype

    assert trace(twice, T(B, dtype=torch.int64)).outputs == (torch.float32, torch.float64)


def test_nodes_of_a_subgraph_have_their_own_results():
    class Branches(nn.Module):
        def forward(self, x):
            return x.cos(), torch.cond(x.shape[0] > 4, lambda x: x.sum(0).cos(), lambda x: x.sum(0).sin(), (x,))

    program = torch.export.export(Branches(), (torch.ones(6, 3),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    report, module = propagate(program, T(6, 3)), program.graph_module
    taken, other = (list(graph.graph.nodes)[-2] for graph in (module.true_graph_0, module.false_graph_0))
    assert (report[taken], report["cos"]) == (T(3), T(6, 3)) and report.aliases(taken, "cond")
    with pytest.raises(KeyError, match="was not run"):
        report[other]
