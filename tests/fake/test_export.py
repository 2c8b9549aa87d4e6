"""What works under export and compile without us, and what only a rule makes work."""

import contextlib

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export.dynamic_shapes import refine_dynamic_shapes_from_suggested_fixes
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from meta_kernels import ShapeError, TensorSpec, infer, rule, target
from meta_kernels.fake import enabled
from tests.fake.modes import symbolic_mode

aten = torch.ops.aten


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


@torch.library.custom_op("fake_tests::positives", mutates_args=())
def positives(x: torch.Tensor, copies: int) -> torch.Tensor:
    return x[x > 0].repeat(copies)


@rule(positives)
def positives_rule(x, copies):
    return TensorSpec((copies * infer(aten.nonzero.default, x).shape[0],), x.dtype, x.device)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("how", ["export", "one graph", "graph break"])
def test_a_rule_is_enough_for_a_size_that_values_decide(how, copies):
    model, x = Calls(lambda x: positives(x.sin(), copies) + 1), torch.randn(9)
    torch.compiler.reset()
    with enabled():
        if how == "export":
            program = torch.export.export(model, (x,)).run_decompositions().module()
        else:
            program = torch.compile(model, backend="aot_eager", fullgraph=how == "one graph")
        for given in (x, -x):
            torch.testing.assert_close(program(given), model(given))


@pytest.mark.parametrize("other", [lambda z: z + 3, lambda z: z.new_zeros(z.shape), torch.zeros_like])
def test_cond_on_a_nonzero(other):
    def function(x):
        found = x.nonzero()
        return torch.cond(found.size(0) > 3, lambda z: z + 1, lambda z: other(z), (found,))

    with enabled():
        program = torch.export.export(Calls(function), (torch.ones(7),), strict=True).module()
    assert program(torch.ones(7)).flatten().tolist() == list(range(1, 8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + y[4:],
        lambda x, y: x + y[:-4],
        lambda x, y: x + y[1:-3],
        lambda x, y: torch.cat([x, x]) + y[:1],
    ],
)
def test_suggested_fixes_work_at_once(function):
    args, shapes = (torch.ones(6, 4), torch.ones(10, 4)), [torch.export.dims("a", "b"), torch.export.dims("c", "d")]

    def rounds(context):
        current = dict(zip("xy", shapes, strict=True))
        for count in range(4):
            try:
                with context:
                    torch.export.export(Calls(function), args, dynamic_shapes=current)
                return count
            except torch._dynamo.exc.UserError as error:
                current = refine_dynamic_shapes_from_suggested_fixes(error.msg, current)
        return 4

    assert rounds(enabled()) <= rounds(contextlib.nullcontext()) < 4


def test_meta_weights_take_cpu_indices():
    with enabled(), FakeTensorMode():
        assert torch.nn.Embedding(10, 3, device="meta")(torch.tensor([1, 2])).shape == (2, 3)
        with pytest.raises(RuntimeError):
            torch.empty(3, device="meta") + torch.empty(3)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: torch._foreach_add_([x], 1),
        lambda x, y: torch._foreach_copy_([x], [y]),
        lambda x, y: torch._foreach_lerp_([x, x], [y, y], 0.5),
        lambda x, y: aten._foreach_neg.out([y], out=[x]),
    ],
)
def test_foreach_counts_versions_as_eager(write):
    def changed(device):
        x, y = torch.ones(3, device=device), torch.ones(3, device=device)
        write(x, y)
        return x._version > 0, y._version > 0

    with enabled():
        assert changed("meta") == changed("cpu") == (True, False)


def test_attention_follows_the_kernels_that_are_on():
    def attend():
        x = torch.empty(2, 16, 4, 8).transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(x, x, x).stride()

    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH, SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(backend):
            eager = attend()
            with enabled() as context, FakeTensorMode():
                assert attend() == eager
        assert not context.passed_on


def test_a_kernels_limit_neither_refuses_nor_guards():
    def attention(batch):
        x = torch.empty(batch, 4, 16, 8, device="cuda", dtype=torch.float16)
        return aten._scaled_dot_product_flash_attention(x, x, x)[0]

    spec = TensorSpec((70_000, 4, 16, 8), torch.float16, "cuda")
    with target("A100"):
        with pytest.raises(ShapeError, match="65535"):
            infer(aten._scaled_dot_product_flash_attention.default, spec, spec, spec)
        mode, batch = symbolic_mode(5)
        with enabled(), mode:
            assert attention(70_000).shape == spec.shape
            attention(batch)
    assert not mode.shape_env.guards


def test_a_python_assert_on_a_value_becomes_a_run_time_assertion():
    source = "def positive(counts):\n    assert counts.min().item() >= 1\n    return counts * 2"
    exec(compile(source, "model.py", "exec"), names := {})  # pytest would rewrite the assert
    with enabled():
        module = torch.export.export(Calls(names["positive"]), (torch.ones(3, dtype=torch.int64),)).module()
    with pytest.raises(RuntimeError):
        module(torch.arange(3))


@pytest.mark.parametrize(
    "function", [lambda x: x + 1 if x.shape[0] > 5 else x, lambda x: x.view(-1, 2), lambda x: x.view(4, -1).t() + 1]
)
def test_a_guard_names_the_users_line(function):
    with enabled():
        guards = make_fx(function, tracing_mode="symbolic")(torch.ones(8)).shape_env.guards
    assert guards and not any("meta_kernels" in guard.sloc.framework_loc.filename for guard in guards)
    assert guards[0].sloc.framework_loc.filename == __file__


@pytest.mark.parametrize("function", [lambda x: x[:9] * 2, lambda x: x[-9:].sum(0)])
def test_a_slice_that_may_be_cut_short_gets_torchs_fix(function):
    rows = torch.export.Dim("n", min=2, max=64)
    with enabled(), pytest.raises(torch._dynamo.exc.UserError, match=r"Suggested fixes:\s+n = Dim\('n', min=9"):
        torch.export.export(Calls(function), (torch.ones(20, 2),), dynamic_shapes=[{0: rows}])
