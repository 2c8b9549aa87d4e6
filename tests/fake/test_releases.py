"""Releases of torch that differ from the tested ones, and the C++ FakeTensor."""

import subprocess
import sys

import pytest
import torch
from torch._export import non_strict_utils
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode

import compile_backend
from meta_kernels import ShapeError, TensorSpec, UnsupportedOp, dynamic_shapes, fake, trace
from meta_kernels.compat import cpp_fake
from meta_kernels.compat.features import FEATURES
from meta_kernels.compat.shortcuts import SHORTCUTS


@pytest.fixture
def release(monkeypatch):
    """A `monkeypatch` after which each feature tests itself again."""

    def forget():
        for feature in FEATURES.values():
            vars(feature).pop("failure", None)

    forget()
    yield monkeypatch
    monkeypatch.undo()
    forget()


def use_fake():
    with fake.enabled(), FakeTensorMode():
        assert torch.geqrf(torch.empty(5, 3))[0].stride() == (1, 5)


USES = {
    "meta_kernels.fake": use_fake,
    "dynamic_shapes": lambda: dynamic_shapes(torch.nn.ReLU(), torch.ones(3)),
    "compile_backend": lambda: compile_backend.meta_eager(torch.fx.symbolic_trace(torch.nn.ReLU()), [torch.ones(3)]),
    "trace": lambda: trace(torch.relu, TensorSpec((3,))),
}


@pytest.mark.parametrize(
    "name, owner, attribute",
    [
        ("meta_kernels.fake", proxy_tensor, "fast_detach"),
        ("dynamic_shapes", non_strict_utils, "fakify"),
        ("compile_backend", torch._C._autograd, "_get_data_attr"),
    ],
)
def test_a_broken_feature_refuses_alone(release, name, owner, attribute):
    original = getattr(owner, attribute)
    release.setattr(owner, attribute, (lambda *renamed: original(*renamed)) if name != "compile_backend" else None)
    for other, use in USES.items():
        if other == name:
            with pytest.raises(UnsupportedOp, match=f"{name} is not supported on torch"):
                use()
        else:
            use()


def test_an_unknown_version_number_refuses_nothing(release):
    release.setattr(torch, "__version__", "2.99.0")
    for use in USES.values():
        use()


def test_a_missing_private_name_fails_the_call_and_not_the_import():
    script = (
        "import torch, pytest\n"
        "del torch._C._ForceDispatchKeyGuard\n"
        "from meta_kernels import UnsupportedOp, fake\n"
        "with pytest.raises(UnsupportedOp, match='_ForceDispatchKeyGuard'): fake.enabled()\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_shortcut_that_would_change_a_graph_is_off(release):
    register = proxy_tensor._sym_register

    def register_and_mark(tracer, func, args, out):
        register(tracer, func, args, out)
        proxy_tensor.get_proxy_slot(out, tracer).force().node.meta["new"] = True

    release.setattr(proxy_tensor, "_sym_register", register_and_mark)
    theirs = SymNode.add
    with fake.enabled():
        assert SymNode.add is theirs
    assert [name for name, shortcut in SHORTCUTS.items() if shortcut.failure] == ["arithmetic"]


def test_the_self_tests_may_start_inside_a_trace(release):
    def function(x):
        with fake.enabled():
            return x.sin()

    assert len(proxy_tensor.make_fx(function, tracing_mode="symbolic")(torch.ones(3)).graph.nodes) == 3
    assert not [feature.failure for feature in (*SHORTCUTS.values(), FEATURES["meta_kernels.fake"]) if feature.failure]


@pytest.mark.skipif(cpp_fake.Mode is None, reason="this torch has no C++ FakeTensor")
class TestCppFakeTensors:
    """`CPP_FAKETENSOR=1 pytest tests/fake` runs all the other tests on them."""

    @pytest.fixture(autouse=True)
    def switch(self):
        torch.compiler.reset()
        with torch._dynamo.config.patch(use_cpp_fake_tensor=True):
            yield

    def test_the_rules_answer(self):
        with FakeTensorMode():
            x = torch.empty(5, 3)
        with fake.enabled() as context:
            factors, _ = torch.geqrf(x)
            with pytest.raises(ShapeError, match="float64"):
                x.T @ x.double()
        assert type(factors) is torch.Tensor and is_fake(factors) and factors.stride() == (1, 5)
        assert context.answered["aten.geqrf"] == 1

    def test_a_dynamic_compile_gives_eagers_values(self):
        def function(x):
            return (x[1:] * 2).view(-1).softmax(0)[x.shape[1] :]

        with fake.enabled() as context:
            compiled = torch.compile(function, backend="aot_eager", dynamic=True)
            for x in (torch.randn(5, 3), torch.randn(7, 4)):
                torch.testing.assert_close(compiled(x), function(x))
        assert context.answered["aten._softmax"]

    def test_what_cannot_be_served_names_the_switch(self, release):
        release.delattr(torch._C, "_get_fake_dispatch_keys")
        with pytest.raises(UnsupportedOp, match="CPP_FAKETENSOR"), fake.enabled():
            pass
        with torch._dynamo.config.patch(use_cpp_fake_tensor=False):
            use_fake()
