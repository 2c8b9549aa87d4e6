import gc
import subprocess
import sys
import weakref

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.testing._internal.two_tensor import TwoTensor

from meta_kernels import ShapeError, TensorSpec, rule
from meta_kernels.compat import cpp_fake
from meta_kernels.fake import enabled
from tests.fake.modes import symbolic_mode


def is_enabled():
    with FakeTensorMode():
        try:
            torch.empty(3, dtype=torch.int64).softmax(0)
        except ShapeError:
            return True
        except RuntimeError:
            return False
    return False


def test_answers_where_torch_is_wrong_or_silent():
    with enabled(), FakeTensorMode(allow_fallback_kernels=False):
        with pytest.raises(RuntimeError, match="float64"):
            torch.mm(torch.empty(2, 3), torch.empty(3, 4, dtype=torch.float64))
        factors, tau = torch.geqrf(torch.empty(5, 3))
        counts = [torch.empty(3, dtype=torch.int64, device="cuda")]
        (product,) = torch._foreach_mul(counts, torch.empty((), dtype=torch.float64))
    assert is_fake(factors)
    assert (factors.shape, factors.stride(), tau.shape) == ((5, 3), (1, 5), (3,))
    assert (product.dtype, product.device) == (torch.float32, torch.device("cuda:0"))


@pytest.mark.parametrize(
    "program",
    [
        lambda: torch.empty(2, 3).sum(2),
        lambda: torch.empty(2, 3).select(0, 2),
        lambda: torch.empty(2, 3) + torch.empty(4),
        lambda: torch.empty(3, dtype=torch.int64).softmax(0),
        lambda: torch.empty(2, 3).t().view(6),
    ],
)
def test_refusals_are_caught_as_eagers_are(program):
    with pytest.raises(Exception) as eager:
        program()
    with enabled(), FakeTensorMode(), pytest.raises(eager.type) as ours:
        program()
    assert isinstance(ours.value, ShapeError)


def test_it_nests_and_counts():
    with enabled() as outer, FakeTensorMode():
        x = torch.empty(3)
        with enabled() as inner:
            x.sin().sin()
        x.cos()
        torch.ops.prims.neg(x)
        assert is_enabled()
    assert inner.answered == {"aten.sin": 2}
    assert (outer.answered["aten.sin"], outer.answered["aten.cos"]) == (2, 1)
    assert outer.passed_on["prims.neg"] == (not cpp_fake.is_default())  # C++ hands us only the ops that have rules
    assert not is_enabled()


def test_one_object_can_be_entered_twice():
    context = enabled()
    with context, context, FakeTensorMode():
        torch.empty(3)
    assert context.answered.total() == 1
    assert not is_enabled()


def test_an_exception_leaves_torch_as_it_was():
    def state():
        return dict(vars(FakeTensorMode)), dict(vars(torch._ops.OpOverload)), torch.compiler.config.cache_key_tag

    before = state()
    with pytest.raises(KeyError), enabled():
        assert state() != before
        raise KeyError
    assert [before[1], before[2], before[0]["dispatch"]] == [state()[1], state()[2], state()[0]["dispatch"]]
    assert not is_enabled()


def test_no_cached_answer_crosses():
    mode = FakeTensorMode()

    def layouts():
        with mode, enable_python_dispatcher():
            x = torch.empty(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
            return [y.stride() for y in (torch.nn.functional.pixel_shuffle(x[:, :1].expand(2, 4, 4, 5), 2), x.roll(1))]

    outside = layouts()
    entries = len(FakeTensorMode.cache)
    with enabled() as context:
        layouts()
        with mode:
            torch.ops.prims.neg(torch.empty(17))
    assert context.answered["aten.roll"] == 1
    assert len(FakeTensorMode.cache) == entries
    assert layouts() == outside


def test_the_default_dtype_and_a_numbers_kind_are_part_of_a_call():
    with enabled(), FakeTensorMode():
        x = torch.empty(3, dtype=torch.bool)
        assert [(x * n).dtype for n in (1, 1.0, True)] == [torch.int64, torch.float32, torch.bool]
        torch.set_default_dtype(torch.float64)
        try:
            assert (x * 1.0).dtype is torch.float64
        finally:
            torch.set_default_dtype(torch.float32)


@torch.library.custom_op("fake_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x])


@torch.library.custom_op("fake_tests::ruled", mutates_args=())
def ruled(x: torch.Tensor) -> torch.Tensor:
    return x[1:].clone()


twice.register_fake(lambda x: torch.cat([x, x]))
rule(ruled)(lambda x: TensorSpec((x.shape[0] - 1,), x.dtype, x.device))


def test_what_is_not_covered_takes_torchs_path():
    real = torch.eye(3).to_sparse()
    with enabled() as context, FakeTensorMode() as mode:
        x = torch.empty(3)
        assert twice(x).shape == (6,)
        assert (mode.from_tensor(real) * 2).is_sparse
        assert type(TwoTensor(x, x).sin()) is TwoTensor
        assert torch.ops.higher_order.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).shape == (3,)
    assert context.passed_on["fake_tests.twice"] == (not cpp_fake.is_default())


def test_a_users_rule_serves_a_custom_op():
    mode, n = symbolic_mode(5)
    with enabled(), mode:
        assert ruled(torch.empty(n)).shape[0].node.expr == n.node.expr - 1


def test_the_modes_options_hold():
    real, one = torch.ones(3), torch.tensor(1)
    with enabled():
        with FakeTensorMode(), pytest.raises(AssertionError, match="allow_non_fake_inputs"):
            real + torch.empty(3)
        with FakeTensorMode(allow_non_fake_inputs=True):
            assert is_fake(real + torch.empty(3))
            assert (one * 2).item() == 2
        with FakeTensorMode(), pytest.raises(fake_tensor.DynamicOutputShapeException):
            torch.empty(3).nonzero()
        with FakeTensorMode(), pytest.raises(fake_tensor.DataDependentOutputException):
            torch.empty(()).item()


def test_a_shape_env_is_not_kept_alive():
    from meta_kernels.fake import formulas

    class Env:
        guards, replacements, _replacements_version_counter = [], {}, 0

    env = Env()
    table = weakref.ref(formulas.formulas_of(env))
    del env
    gc.collect()
    assert table() is None


def test_a_single_use_leaves_no_kernel_registered():
    script = (
        "import torch, meta_kernels.fake\n"
        "table = lambda: [torch._C._dispatch_dump(f'aten::{name}') for name in ('mm', 'geqrf', 'clone')]\n"
        "before = table()\n"
        "with meta_kernels.fake.enabled(): assert table() != before\n"
        "assert table() == before\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_python_dispatcher_forgets_our_meta_kernels():
    script = (
        "import torch, meta_kernels.fake\n"
        "from torch._dispatch.python import enable_python_dispatcher\n"
        "def use():\n"
        "    with enable_python_dispatcher(): torch.select_copy(torch.empty(2, 2, device='meta'), 0, 0)\n"
        "for _ in range(3):\n"
        "    with meta_kernels.fake.enabled(): use()\n"
        "    use(); use()\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
