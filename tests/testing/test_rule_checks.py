import itertools

import pytest
import torch

from meta_kernels import TensorSpec, UnsupportedOp, rule
from meta_kernels.core import contiguous, require
from meta_kernels.testing import check_rule
from symbolic import eq

aten = torch.ops.aten
NUMBERS = itertools.count()


def custom(kernel, fake=None):
    op = torch.library.custom_op(
        f"rule_checks::op{next(NUMBERS)}", kernel, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    if fake:
        op.register_fake(fake)
    return op


def complaint(op, *samples, **options):
    with pytest.raises(AssertionError) as caught:
        check_rule(op, samples, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("op", "samples"),
    [
        (aten.mm.default, [(torch.randn(4, 4), torch.randn(4, 4)), (torch.randn(2, 3), torch.randn(2, 3))]),
        (aten.add.Tensor, [((TensorSpec((2, 3)), TensorSpec((3,))), {"alpha": 2})]),
        (aten.cat.default, [([torch.randn(2, 3), torch.randn(4, 3)], 0)]),
        (aten.index_select.default, [(torch.randn(5, 3), 0, torch.tensor([4, 1]))]),
        (aten.nonzero.default, [torch.randn(6, 8)[::2]]),
        (aten.linalg_cholesky_ex.default, [torch.eye(3)]),
        (aten.ones.default, [([2, 3],)]),
    ],
)
def test_our_rules_pass(op, samples):
    state = torch.get_rng_state()
    check_rule(op, samples)
    assert torch.equal(state, torch.get_rng_state())


def test_a_right_fake_passes_without_repeating_the_kernels_checks():
    check_rule(custom(lambda x: x @ x.mT, lambda x: x.new_empty(x.shape[0], x.shape[0])), [torch.randn(3, 5)])


def test_a_fake_with_the_wrong_layout():
    op = custom(lambda x: x.clone(), lambda x: x.new_empty(x.shape))
    text = complaint(op, torch.randn(30, 50))
    assert "wrong stride" in text and "float32[2, 2] stride=[1, 2]" in text
    assert eval(text.splitlines()[-1]).stride() == (1, 2)
    check_rule(op, [torch.randn(30, 50)], vary=["dtype", "size"])


def test_a_fake_with_the_wrong_dtype():
    assert "wrong dtype" in complaint(custom(lambda x: x.sum(), lambda x: x.new_empty(())), torch.randn(4))


def test_a_fake_that_is_wrong_at_odd_sizes():
    op = custom(lambda x: x[::2].clone(), lambda x: x.new_empty(x.shape[0] // 2))
    text = complaint(op, torch.randn(64))
    assert "wrong shape" in text and "(float32[1])" in text


def test_a_fake_that_mixes_up_the_axes_of_a_square_sample():
    op = custom(lambda x: x.amax(0), lambda x: x.new_empty(x.shape[0]))
    assert "wrong shape" in complaint(op, torch.randn(8, 8), vary="size")


def test_a_fake_that_refuses_too_much():
    def fake(x):
        torch._check(x.shape[0] > 1)
        return torch.empty_like(x)

    assert "refuses what the kernel accepts" in complaint(custom(lambda x: x.clone(), fake), torch.randn(4))


def test_a_rule_must_refuse_what_its_kernel_does():
    def pairs(x):
        return x.reshape(-1, 2).amax(1)

    def checked(x):
        require(eq(x.shape[0] % 2, 0), "the length must be even")
        return contiguous(x, (x.shape[0] // 2,))

    lax, strict = custom(pairs), custom(pairs)
    rule(lax)(lambda x: contiguous(x, (x.shape[0] // 2,)))
    rule(strict)(checked)
    assert "accepts what the kernel refuses" in complaint(lax, torch.randn(8), vary=["size"])
    check_rule(strict, [torch.randn(8)], vary=["size", "layout"])


def test_a_rule_that_compares_forms():
    op = custom(lambda x: x.squeeze(0).clone())
    rule(op)(lambda x: contiguous(x, () if x.shape[0] == 1 else x.shape))
    assert "with symbolic sizes" in complaint(op, torch.randn(8))


@pytest.mark.parametrize(
    ("op", "samples", "options", "error", "words"),
    [
        (custom(lambda x: x.clone()), [torch.ones(2)], {}, UnsupportedOp, "neither a rule nor a fake"),
        (torch.relu, [torch.ones(2)], {}, TypeError, "expected an op"),
        (aten.relu.default, [], {}, ValueError, "at least one sample"),
        (aten.relu.default, torch.ones(2, 2), {}, ValueError, "at least one sample"),
        (aten.relu.default, [3], {}, TypeError, "a sample is a tuple"),
        (aten.relu.default, [torch.ones(2)], {"vary": ["colour"]}, ValueError, "colour"),
    ],
)
def test_bad_input(op, samples, options, error, words):
    with pytest.raises(error, match=words):
        check_rule(op, samples, **options)
