import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.fx import symbolic_trace
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from meta_kernels import ShapeError
from meta_kernels.fake import annotate, enabled
from meta_kernels.tensors.trees import leaves
from tests.fake.modes import hinted, symbolic_mode

aten = torch.ops.aten


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(8, 24), torch.nn.LayerNorm(8)

    def forward(self, x):
        heads = [y.unflatten(-1, (2, 4)).transpose(1, 2) for y in self.linear(x).chunk(3, -1)]
        y = torch.nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(x.shape[0], -1, 8)
        with torch.no_grad():
            scale = x.abs().max() + torch.tensor(1.0)
        return self.norm(y.add_(x)) / scale


def portrait(values):
    """Each tensor's metadata, and the first tensor that has its storage."""
    storages = {}

    def describe(x):
        if not torch.is_tensor(x):
            return hinted(x)
        sizes = [hinted(n) for n in (*x.shape, *x.stride(), x.storage_offset())]
        return sizes, x.dtype, storages.setdefault(x.untyped_storage()._cdata, len(storages))

    return [[describe(x) for x in leaves(value)] for value in values]


def recorded(module):
    return [node.meta.get("val") for node in module.graph.nodes if node.op != "get_attr"]


def eager_values(module, *inputs):
    class Recorder(torch.fx.Interpreter):
        def run_node(self, node):
            value = super().run_node(node)
            if node.op != "get_attr":
                values.append(torch.fx.node.map_aggregate(value, lambda x: x.detach() if torch.is_tensor(x) else x))
            return value

    values = []
    Recorder(module).run(*inputs)
    return values


@pytest.fixture(scope="module")
def exported():
    dims = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    return torch.export.export(Block(), (torch.randn(2, 5, 8),), dynamic_shapes=(dims,))


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_every_node_gets_eagers_value(exported, is_symbolic):
    module = exported.module(check_guards=False)
    mode, *sizes = symbolic_mode(3, 7)
    with mode:
        x = torch.empty(*(sizes if is_symbolic else (3, 7)), 8)
    (output,) = leaves(annotate(module, x))
    assert is_fake(output)
    assert isinstance(output.shape[0], torch.SymInt) == is_symbolic
    assert portrait(recorded(module)) == portrait(eager_values(module, torch.randn(3, 7, 8)))


def test_fake_tensor_prop_agrees_inside_enabled(exported):
    module = exported.module(check_guards=False)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    with enabled():
        FakeTensorProp(module, mode).propagate(torch.randn(3, 7, 8))
    assert portrait(recorded(module)) == portrait(eager_values(module, torch.randn(3, 7, 8)))


def test_modules_methods_and_real_inputs():
    module = symbolic_trace(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten()))
    assert annotate(module, torch.randn(2, 3, 8, 8)).shape == (2, 144)
    assert module.get_submodule("1").num_batches_tracked == 0
    assert all(map(is_fake, recorded(module)))


def test_a_later_change_of_shape_leaves_earlier_records():
    module = make_fx(lambda x: x.sin().t_().cos())(torch.randn(2, 3))
    annotate(module, torch.randn(4, 5))
    assert [tuple(value.shape) for value in recorded(module)] == [(4, 5), (4, 5), (5, 4), (5, 4), (5, 4)]


def test_value_dependent_sizes_stay_bound():
    module = make_fx(lambda x: x[x > 0].sin(), tracing_mode="symbolic")(torch.randn(5))
    x, _, picked, *_ = module.graph.nodes
    annotate(module, x.meta["val"])
    first = picked.meta["val"].shape[0].node.expr
    assert annotate(module, x.meta["val"]).shape[0].node.expr == first
    assert len(picked.meta["unbacked_bindings"]) == 1


def test_a_failure_names_the_node_and_changes_nothing():
    module = make_fx(lambda a, b: a.sin() @ b)(torch.randn(2, 3), torch.randn(3, 4))
    before = recorded(module)
    with pytest.raises(ShapeError, match="node mm"):
        annotate(module, torch.randn(2, 3), torch.randn(5, 4))
    with pytest.raises(TypeError, match="no input for the placeholder b_1"):
        annotate(module, torch.randn(2, 3))
    with pytest.raises(TypeError, match="1 more"):
        annotate(module, torch.randn(2, 3), torch.randn(3, 4), 1)
    with pytest.raises(ValueError, match="different FakeTensorModes"):
        annotate(module, *[FakeTensorMode().from_tensor(torch.randn(3, 3)) for _ in range(2)])
    assert all(old is new for old, new in zip(before, recorded(module), strict=True))


class Branches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 4)

    def forward(self, x, scale):
        y = self.linear(x) * scale
        with torch.no_grad():
            found = y.nonzero()
        return {"sum": torch.cond(y.sum() > 0, lambda y: y.sum(1).cos(), lambda y: y.sum(1).sin(), (y,)), "at": found}


def branches():
    shapes = {0: torch.export.Dim.DYNAMIC}, None
    program = torch.export.export(Branches(), (torch.randn(2, 3), 2), dynamic_shapes=shapes)
    return program, program.graph_module.true_graph_0.graph.find_nodes(op="call_function", target=aten.cos.default)[0]


def test_an_exported_program_takes_its_user_inputs():
    program, inner = branches()
    output = annotate(program, torch.randn(5, 3), 2)
    assert output["sum"].shape == inner.meta["val"].shape == inner.meta["tensor_meta"].shape == (5,)
    mode, n = symbolic_mode(7)
    with mode:
        x = torch.empty(n, 3)
    assert annotate(program, x, 2)["sum"].shape[0].node.expr == inner.meta["val"].shape[0].node.expr == n.node.expr
    with pytest.raises(TypeError, match=r"takes 2 inputs \(x, scale\)"):
        annotate(program, x)


@pytest.mark.parametrize("part", [lambda program: program, lambda program: program.graph_module])
def test_without_inputs_the_placeholders_values_serve(part):
    program, inner = branches()
    rows, bound = inner.meta["val"].shape[0], [list(n.meta.get("unbacked_bindings", ())) for n in program.graph.nodes]
    inner.meta["val"] = None
    annotate(part(program))
    assert inner.meta["val"].shape[0].node.expr == rows.node.expr
    assert [len(node.meta.get("unbacked_bindings", ())) for node in program.graph.nodes] == list(map(len, bound))
    assert "forward" not in vars(program.graph_module.true_graph_0)
    x = torch.randn(6, 3)
    assert program.run_decompositions().module()(x, 2)["sum"].shape == (6,)


def test_tensor_meta_is_torchs():
    def traced(x):
        return make_fx(lambda x: (x.sin().transpose(0, 1), *x.max(1)), tracing_mode="fake")(x)

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    module = traced(torch.randn(3, 3, 3, 3))
    annotate(module, x)
    ours, theirs = ([node.meta.get("tensor_meta") for node in m.graph.nodes][:3] for m in (module, traced(x)))
    assert ours == theirs and ours[1].memory_format is torch.channels_last


def test_a_dynamo_graph_needs_no_inputs():
    outputs = []

    def backend(graph, _):
        outputs.extend(annotate(graph))
        return graph

    torch.compile(lambda x: x.t().sin(), backend=backend, dynamic=True)(torch.ones(3, 5))
    assert [(type(n), hinted(n)) for n in outputs[0].shape] == [(torch.SymInt, 5), (torch.SymInt, 3)]
