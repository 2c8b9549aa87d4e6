import logging
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import BackendCompilerFailed
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import Graph, GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from compile_backend import checked, meta_eager
from meta_kernels import ShapeError, rule
from meta_kernels.core import require
from tests.compile_backend.helpers import assert_same, tensors

aten = torch.ops.aten


def late_refusal(x, flags):
    x.add_(1)
    return torch.softmax(flags, 0)


@torch.library.custom_op("backend_tests::short", mutates_args=())
def short(x: torch.Tensor) -> torch.Tensor:
    if len(x) > 8:
        raise RuntimeError("the kernel was reached")
    return x.clone()


short.register_fake(torch.empty_like)


@rule(torch.ops.backend_tests.short.default)
def _short(x):
    require(x.shape[0] <= 8, "at most 8 rows fit")
    return x


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("backend", ["meta_eager", checked("eager"), checked("aot_eager")])
def test_a_refusal_comes_before_any_write_and_names_the_line(backend, dynamic):
    x = torch.zeros(3)
    with pytest.raises(BackendCompilerFailed) as raised:
        torch.compile(late_refusal, backend=backend, dynamic=dynamic)(x, torch.ones(3, dtype=torch.int64))
    error = raised.value.inner_exception
    assert isinstance(error, ShapeError) and error.origin.code == "return torch.softmax(flags, 0)"
    assert not x.any()


def boxed(graph, inputs):
    return make_boxed_func(graph.forward)


@pytest.mark.parametrize("backend", ["meta_eager", checked("eager"), aot_autograd(fw_compiler=checked(boxed))])
def test_a_size_that_fails_on_a_later_call_is_refused_before_any_write(backend):
    compiled = torch.compile(lambda x: short(x.add_(1)), backend=backend, dynamic=True)
    assert compiled(torch.zeros(4)).sum() == 4
    with torch.compiler.set_stance("fail_on_recompile"):
        x = torch.zeros(9)
        with pytest.raises(ShapeError, match="at most 8 rows"):
            compiled(x)
        assert not x.any() and compiled(torch.zeros(8)).sum() == 8


@pytest.mark.parametrize("target", [torch.zeros(4), torch.zeros(5, dtype=torch.int64), torch.zeros(4, 1).long()])
def test_a_converter_never_sees_a_malformed_loss(target):
    graph = Graph()
    graph.output(graph.call_function(aten.nll_loss_forward.default, (*map(graph.placeholder, "xy"), None, 1, -100)))
    seen = []
    backend = checked(lambda module, inputs: seen.append(inputs) or module)
    with pytest.raises(ShapeError, match="nll_loss"):
        backend(GraphModule({}, graph), [torch.zeros(4, 3), target])
    assert not seen
    backend(GraphModule({}, graph), [torch.zeros(4, 3), torch.zeros(4, dtype=torch.int64)])
    assert len(seen) == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("compiler", [checked(boxed), meta_eager])
def test_aten_graphs_forward_and_backward(compiler, dynamic):
    def loss(xs, target):
        return F.cross_entropy(torch.cat([x.sin() * 2 for x in xs]), target)

    def gradients(fn):
        return lambda xs, target: torch.autograd.grad(fn(xs, target), xs)

    compiled = torch.compile(loss, backend=aot_autograd(fw_compiler=compiler), dynamic=dynamic)
    assert_same(
        gradients(loss), gradients(compiled), lambda: (tensors(4, (2, 3), requires_grad=True), torch.arange(8) % 3)
    )


def test_an_unknown_op_is_noted_and_run(caplog):
    def fn(x):
        return torch.func.vmap(torch.sin)(x) + 1

    with caplog.at_level(logging.INFO, "compile_backend"):
        assert_same(fn, torch.compile(fn, backend="meta_eager", fullgraph=True), lambda: (torch.randn(3, 2),))
    assert "is run unchecked" in caplog.text


def test_nodes_beside_an_unknown_op_are_still_checked():
    def fn(x, flags):
        return torch.func.vmap(torch.sin)(x), torch.softmax(flags, 0)

    with pytest.raises(BackendCompilerFailed, match="softmax"):
        torch.compile(fn, backend="meta_eager", fullgraph=True)(torch.ones(2, 2), torch.arange(3))


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


class Marked(torch.Tensor):
    pass


def in_inference_mode(x):
    with torch.inference_mode():
        return x + 1


def with_math_attention(x):
    with sdpa_kernel(SDPBackend.MATH):
        q = x.view(1, 2, 2, 4).transpose(1, 2)
        return F.scaled_dot_product_attention(q, q, q).view(-1)


def without_autocast_inside(x):
    with torch.autocast("cpu"):
        low = x @ x
        with torch.autocast("cpu", enabled=False):
            return low, torch.dot((x @ x)[0], x[0])


def reshaped_in_place(x):
    y = x[:2].clone()
    z = y.add_(1)
    y.t_()
    return z @ x[:2]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        in_inference_mode,
        with_math_attention,
        without_autocast_inside,
        reshaped_in_place,
        lambda x: Double.apply(x.clone().requires_grad_()),
        lambda x: torch.func.grad(lambda y: y.sin().sum())(x),
        lambda x: torch.func.jvp(torch.sin, (x,), (x,)),
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False),
        lambda x: x.to_sparse().to_dense() + 1,
        lambda x: x[x > 0].sum() + torch.zeros(int(x.abs().sum().clamp(2, 2))),
        lambda x: (x.data.mul(x.size(0) ** -0.5), x.mT, x.shape[0] // 2, x.new_tensor([1, 2]), x.max(0).values),
    ],
)
def test_valid_programs_run(fn, dynamic):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=dynamic, capture_scalar_outputs=dynamic):
        assert_same(fn, torch.compile(fn, backend="meta_eager", dynamic=dynamic), lambda: (torch.randn(4, 4),))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu") and not torch.is_inference_mode_enabled()


def test_a_subclass_is_left_to_itself():
    result = torch.compile(lambda x: x + 1, backend="meta_eager")(torch.zeros(2).as_subclass(Marked))
    assert type(result) is Marked and result.tolist() == [1, 1]


def test_no_guard_is_added():
    def backend(graph, inputs):
        env = next(x for x in inputs if isinstance(x, torch.SymInt)).node.shape_env
        before = list(env.guards), dict(env.var_to_range), dict(env.replacements)
        compiled = meta_eager(graph, inputs)
        assert (env.guards, env.var_to_range, env.replacements) == before
        return compiled

    def fn(xs, n):
        return [x.t().reshape(-1)[:5] * n for x in xs]

    compiled = torch.compile(fn, backend=backend, dynamic=True)
    for n in (3, 4, -2):
        assert_same(fn, compiled, lambda n=n: (tensors(4, (5, abs(n))), n))


def test_dynamic_floats_are_followed_and_leave_nothing_unchecked(caplog):
    def fn(xs, eps, scale):
        return [y * scale for y in [F.layer_norm(x, (3,), eps=eps) for x in xs]]

    compiled = torch.compile(fn, backend="meta_eager", dynamic=True)
    with caplog.at_level(logging.INFO, "compile_backend"):
        for floats in ((0.1, 2.0), (0.1, 3.0), (0.7, 3.0)):
            assert_same(fn, compiled, lambda floats=floats: (tensors(), *floats))
    assert "unchecked" not in caplog.text


def test_bad_arguments():
    with pytest.raises(TypeError, match="name or a callable"):
        checked(3)
    with pytest.raises(Exception, match="no_such_backend"):
        checked("no_such_backend")


def test_the_entry_point_does_not_clash_with_the_import(tmp_path):
    info = tmp_path / "declared-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: declared\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[torch_dynamo_backends]\nmeta_eager = compile_backend:meta_eager\n")
    code = "import torch; print(torch.compile(lambda x: x + 1, backend='meta_eager')(torch.ones(1)).item())"
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": paths}, capture_output=True)
    assert done.stdout.strip() == b"2.0", done.stderr


def test_mode_and_options_are_taken_and_passed_on():
    assert torch.compile(lambda x: x + 1, backend="meta_eager", mode="max-autotune")(torch.ones(1)) == 2
    assert torch.compile(lambda x: x + 1, backend="meta_eager", options={"level": 2})(torch.ones(1)) == 2
    seen = []
    backend = checked(lambda graph, inputs, **options: seen.append(options) or graph.forward)
    torch.compile(lambda x: x + 2, backend=backend, mode="fast")(torch.ones(1))
    assert seen == [{"mode": "fast"}]


def test_checked_backends_are_equal_and_reset_is_passed_on():
    calls = []

    class Backend:
        def __call__(self, graph, inputs):
            calls.append("compile")
            return graph.forward

        def reset(self):
            calls.append("reset")

    backend = Backend()
    for _ in range(2):
        for _ in range(3):
            torch.compile(Double.forward, backend=checked(backend))(None, torch.ones(2))
        torch.compiler.reset()
    assert calls == ["compile", "reset"] * 2
    assert checked("eager") == checked("eager") != checked("aot_eager")


@pytest.mark.parametrize("part", ["check.propagate", "backend.restored", "plan.GroupingPlan"])
@pytest.mark.parametrize("backend", ["meta_eager", checked("eager")])
def test_a_failure_of_ours_does_not_stop_the_program(part, backend, monkeypatch):
    monkeypatch.setattr(f"compile_backend.{part}", lambda *args, **kwargs: [][0])
    assert torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1)) == 2
