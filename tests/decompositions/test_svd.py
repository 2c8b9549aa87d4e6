from functools import partial
from itertools import product

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from meta_kernels.decompositions import svd_backward, svd_jvp, svdvals, table
from tests.decompositions.transforms import Calls, check_traceable

aten = torch.ops.aten
DTYPES = [torch.float64, torch.complex128]
SHAPES = [(3, 3), (4, 2), (2, 4), (2, 3, 2), (2, 1, 2, 3), (1, 3)]
every_matrix = pytest.mark.parametrize(("shape", "dtype"), list(product(SHAPES, DTYPES)))
full_or_not = pytest.mark.parametrize("full", [False, True])


def random(shape, dtype, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


class OurSVD(torch.autograd.Function):
    """torch's SVD with our derivatives."""

    generate_vmap_rule = True

    @staticmethod
    def forward(A, full):
        return tuple(torch.linalg.svd(A, full))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.full = inputs[1]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output)
        ctx.save_for_forward(*output)

    @staticmethod
    def backward(ctx, *gradients):
        return svd_backward(*gradients, *ctx.saved_tensors), None

    @staticmethod
    def jvp(ctx, dA, _):
        return svd_jvp(dA, *ctx.saved_tensors, ctx.full)


def invariants(U, S, Vh):
    """Functions of the factors that no choice of phase changes: of U, of S, of Vh, and of U and Vh together."""
    U, Vh = U[..., : S.shape[-1]], Vh[..., : S.shape[-1], :]
    return U.abs(), S, Vh.abs(), U @ Vh


@every_matrix
def test_svdvals_and_its_derivatives(shape, dtype):
    A = random(shape, dtype)
    assert_close(svdvals(A), torch.linalg.svdvals(A))
    assert torch.autograd.gradcheck(svdvals, A.requires_grad_(), check_forward_ad=True, check_batched_forward_grad=True)


def computes_vectors(run):
    with Calls() as calls:
        run()
    (args,) = [args for op, args in calls.seen if op is aten._linalg_svd.default]
    return args[2:] != (False,)


def test_svdvals_computes_vectors_only_where_a_derivative_may_need_them():
    class Subclass(torch.Tensor):
        pass

    A = random((3, 2), torch.float64)
    parameter = torch.nn.Parameter(A)
    assert not computes_vectors(lambda: svdvals(A))
    assert computes_vectors(lambda: svdvals(parameter))
    with torch.no_grad():
        assert not computes_vectors(lambda: svdvals(parameter))
    with forward_ad.dual_level():
        assert not computes_vectors(lambda: svdvals(A))
        assert computes_vectors(lambda: svdvals(forward_ad.make_dual(A, A)))
    assert computes_vectors(lambda: svdvals(A.as_subclass(Subclass)))
    assert computes_vectors(lambda: torch.vmap(svdvals)(A[None]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_svdvals_where_vmap_hides_the_derivative(dtype):
    A, dA = random((2, 3, 2), dtype), random((2, 3, 2), dtype, 1)

    def derivatives(function):
        return (
            torch.func.grad(lambda A: torch.vmap(function)(A).prod())(A),
            torch.func.jvp(torch.vmap(function), (A,), (dA,)),
            torch.vmap(lambda A, dA: torch.func.jvp(function, (A,), (dA,)))(A, dA),
        )

    assert_close(derivatives(svdvals), derivatives(torch.linalg.svdvals))


@every_matrix
@full_or_not
def test_jvp_is_torchs_also_under_vmap(shape, dtype, full):
    A, tangents = random(shape, dtype), random((2, *shape), dtype, 1)
    factors = torch.linalg.svd(A, full)
    expected = torch.vmap(lambda dA: torch.func.jvp(lambda A: tuple(torch.linalg.svd(A, full)), (A,), (dA,))[1])(
        tangents
    )
    assert_close(svd_jvp(tangents[0], *factors, full), tuple(x[0] for x in expected))
    assert_close(torch.vmap(lambda dA: svd_jvp(dA, *factors, full))(tangents), expected)
    assert_close(
        torch.vmap(lambda dA: torch.func.jvp(lambda A: OurSVD.apply(A, full), (A,), (dA,))[1])(tangents), expected
    )


@every_matrix
@full_or_not
def test_backward_is_torchs_for_every_set_of_gradients(shape, dtype, full):
    A = random(shape, dtype).requires_grad_()
    factors = torch.linalg.svd(A, full)
    for used in ([0], [1], [2], [0, 1], [1, 2], [3], [0, 1, 2, 3]):
        leaves = [x.detach().requires_grad_() for x in factors]

        def loss(factors, used=used):
            parts = [invariants(*factors)[at] for at in used]
            return sum((x * random(x.shape, x.dtype, 2)).real.sum() for x in parts)

        gradients = torch.autograd.grad(loss(leaves), leaves, allow_unused=True)
        (expected,) = torch.autograd.grad(loss(factors), A, retain_graph=True)
        assert_close(svd_backward(*gradients, *factors), expected)
    assert svd_backward(None, None, None, *factors) is None


@pytest.mark.parametrize(("shape", "dtype"), list(product([(2, 2), (3, 2), (2, 2, 3)], DTYPES)))
@full_or_not
def test_gradcheck(shape, dtype, full):
    def function(A):
        return invariants(*OurSVD.apply(A, full))

    A = random(shape, dtype).requires_grad_()
    assert torch.autograd.gradcheck(function, A, check_forward_ad=True, check_batched_forward_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, A, check_fwd_over_rev=True, fast_mode=True)


def test_singular_values_alone_have_a_gradient_where_they_repeat():
    U, S, Vh = torch.linalg.svd(torch.eye(3))
    assert_close(svd_backward(None, torch.ones(3), None, U, S, Vh), torch.eye(3))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 2, 3)])
@full_or_not
def test_empty_matrices(shape, full):
    A = torch.ones(shape)
    factors = tuple(torch.linalg.svd(A, full))
    assert_close(svd_jvp(A, *factors, full), tuple(map(torch.zeros_like, factors)))
    assert_close(svd_backward(*factors, *factors), A)


def test_the_empty_factors_of_compute_uv_false_are_refused():
    A = random((3, 2), torch.float64)
    factors = aten._linalg_svd(A, False, False)
    with pytest.raises(RuntimeError, match=r"^svd_jvp: .*compute_uv=False"):
        svd_jvp(A, *factors, False)
    with pytest.raises(RuntimeError, match=r"^svd_backward: .*compute_uv=False"):
        svd_backward(None, factors[1], None, *factors)


def test_arguments_that_do_not_belong_together_are_refused():
    A = random((3, 2), torch.float64)
    U, S, Vh = torch.linalg.svd(A, False)
    for run, message in [
        (partial(svd_jvp, A.T, U, S, Vh, False), "shape of dA"),
        (partial(svd_jvp, A, U, S, Vh, True), "full_matrices=True: the shape of U"),
        (partial(svd_backward, U.T, None, None, U, S, Vh), "shape of gU"),
        (partial(svd_backward, U, None, None, U, S[:1], Vh), "shape of S"),
        (partial(svd_backward, None, S, None, U[:, :1], S, Vh), "not the factors of one SVD"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            run()


def test_a_loss_that_depends_on_the_phase_is_refused_where_values_can_be_read():
    U, S, Vh = torch.linalg.svd(random((3, 3), torch.complex128))
    for gU, gVh in ((1j * U, None), (None, 1j * Vh), (1j * U, -1j * Vh)):
        with pytest.raises(RuntimeError, match=r"^svd_backward: .*phase"):
            svd_backward(gU, None, gVh, U, S, Vh)
    assert torch.vmap(lambda gU: svd_backward(gU, None, None, U, S, Vh))(1j * U[None]).isfinite().all()
    U, S, Vh = (x.to("meta") for x in (U, S, Vh))
    assert svd_backward(1j * U, None, None, U, S, Vh).shape == (3, 3)


@pytest.mark.parametrize(("shape", "dtype", "full"), [((2, 4, 3), DTYPES[0], False), ((2, 3), DTYPES[1], True)])
def test_traceable(shape, dtype, full):
    def everything(A, U, S, Vh):
        return svdvals(A), svd_jvp(A, U, S, Vh, full), svd_backward(2 * U, S.cos(), 3 * Vh, U, S, Vh)

    A = random(shape, dtype)
    check_traceable(everything, A, *torch.linalg.svd(A, full))


def test_a_graph_decomposed_by_the_table_can_be_differentiated():
    class Values(torch.nn.Module):
        def forward(self, A):
            return torch.linalg.svdvals(A)

    A = random((3, 2), torch.float64)
    exported = torch.export.export(Values(), (A,)).run_decompositions(table).module()
    for module in (exported, make_fx(Values(), decomposition_table=table)(A)):
        assert aten._linalg_svd.default in [node.target for node in module.graph.nodes]
        assert torch.autograd.gradcheck(module, A.clone().requires_grad_())
