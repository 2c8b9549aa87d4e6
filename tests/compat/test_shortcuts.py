"""With the shortcuts and without them, torch must make the same graphs, to each node's name, and the same guards."""

import gc
import logging
import re

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._dynamo.output_graph import OutputGraph
from torch.fx.experimental.proxy_tensor import make_fx

from meta_kernels.compat.patching import with_rollback
from meta_kernels.compat.shortcuts import SHORTCUTS, shortcuts
from meta_kernels.fake import enabled, hooks


@pytest.mark.parametrize("name", SHORTCUTS)
def test_each_passes_its_self_test(name):
    assert SHORTCUTS[name].failure is None


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv, self.norm = torch.nn.Embedding(9, 4), torch.nn.Conv1d(4, 4, 3, 2), torch.nn.LayerNorm(4)
        self.scale = 0.5

    def forward(self, ids):
        x = self.norm(self.conv(self.table(ids).transpose(1, 2)).transpose(1, 2)) * self.scale
        with torch.no_grad():
            mean = x.mean()
        return (x.reshape(-1, 2)[1:] / x.numel()).softmax(0) + mean + (x.shape[1] > 3) * (x.shape[0] % 3)


def portrait(module):
    def node_of(node):
        meta, value = node.meta, node.meta.get("val")
        layout = (value.shape, value.stride()) if torch.is_tensor(value) else value
        text = str([layout, list(meta), *map(meta.get, ("tensor_meta", "stack_trace", "original_aten", "torch_fn"))])
        return re.sub(r"__get___\d+", "", text)  # a count of the reads of tensors' attributes, torch's own included

    return [module.code, *map(node_of, module.graph.nodes)]


def both_ways(work):
    def run(rollback, changes):
        logging.getLogger("torch.__trace").handlers.clear()
        torch.compiler.reset()
        for change in changes:
            change.use(rollback)
        return work()

    ways = [hooks.fake_tensors], [hooks.fake_tensors, shortcuts]
    return [with_rollback(lambda rollback, way=way: run(rollback, way)) for way in ways]


IDS = torch.ones(4, 21, dtype=torch.int64)


def test_export():
    def work():
        program = torch.export.export(Model(), (IDS,), dynamic_shapes=([torch.export.Dim.DYNAMIC] * 2,))
        module = program.module()
        assert module(IDS).shape == (79, 2)
        return portrait(program.graph_module), portrait(module), program._guards_code, str(program.range_constraints)

    plain, quick = both_ways(work)
    assert quick == plain


def test_make_fx():
    def function(x):
        return x.view(x.shape[0] * x.shape[1])[: x.shape[0] * x.shape[1] - 1] * (2 * x.shape[0]) + (2 * x.shape[0])

    plain, quick = both_ways(lambda: portrait(make_fx(function, tracing_mode="symbolic")(torch.ones(3, 5))))
    assert quick == plain


def compiled(model, *inputs):
    """The graphs, the guards, and how many times Dynamo traced."""
    graphs, traces, finish = [], [], OutputGraph.compile_and_call_fx_graph

    def keep(module, _):
        graphs.append(portrait(module))
        return module.forward

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OutputGraph, "compile_and_call_fx_graph", lambda *args: traces.append(1) or finish(*args))
        backend = aot_autograd(fw_compiler=keep, bw_compiler=keep)
        torch.compile(model, backend=backend, dynamic=True)(*inputs).sum().backward()
    (entry,) = _debug_get_cache_entry_list(model.forward.__code__)
    guards = [line.partition("#")[0] for line in str(entry.guard_manager).splitlines() if "latency" not in line]
    return graphs, sorted(line for line in guards if "Backend" not in line and "BACKEND" not in line), len(traces)


def test_compile_traces_once_for_the_same_graphs_and_guards():
    model = Model()
    plain, quick = both_ways(lambda: compiled(model, IDS))
    assert quick[:2] == plain[:2]
    assert (plain[2], quick[2]) == (2, 1)


@torch.compiler.allow_in_graph
def reversed_gradient(x, strength):
    y = x.clone()
    y.register_hook(lambda gradient: gradient * strength) if y.requires_grad else None
    return y


def test_a_float_that_only_a_backward_reads_is_left_to_torch():
    class Reverses(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.strength = -0.5

        def forward(self, x):
            return reversed_gradient(x.sin(), self.strength)

    model = Reverses()
    plain, quick = both_ways(lambda: compiled(model, torch.ones(3, requires_grad=True)))
    assert quick == plain


def test_a_backend_of_the_users_sees_floats_as_inputs():
    def inputs(**options):
        torch.compiler.reset()
        seen = []
        with enabled(**options):
            norm = torch.nn.Sequential(torch.nn.LayerNorm(3))
            torch.compile(norm, backend=lambda graph, given: seen.extend(given) or graph, dynamic=True)(torch.ones(3))
        return sum(torch.is_tensor(x) and x.dtype is torch.float64 for x in seen)

    assert (inputs(specialize_floats=True), inputs()) == (0, 1)


def test_the_collector_is_quiet_only_while_torch_traces():
    before, frozen, during = gc.get_threshold(), gc.get_freeze_count(), []
    with enabled():
        make_fx(lambda x: during.append(gc.get_threshold()) or x)(torch.ones(1))
        assert gc.get_threshold() == before < during[0] and gc.get_freeze_count() <= frozen
