import numpy as np
import pytest
import torch
from torch.testing import assert_close

from meta_kernels import TensorSpec, infer, propagate
from meta_kernels.decompositions import linalg_trace
from symbolic import dims
from tests.decompositions.transforms import check_traceable
from tests.harness import T, call, matches_eager
from tests.harness.checks import run

OP = "meta_kernels::linalg_trace"
CALLS = [
    call(OP, T(2, 3, 4)),
    call(OP, T(2, 5, 3, 4), offset=2),
    call(OP, T(3, 4), offset=-2),
    call(OP, T(3, 4), offset=-3),
    call(OP, T(2, 0, 4)),
    call(OP, T(3)),
]
test_the_rule_matches_the_op = matches_eager(CALLS)


def numbered(*shape):
    return torch.arange(int(np.prod(shape))).reshape(shape)


def test_sums_over_the_last_two_dimensions():
    assert linalg_trace(numbered(2, 3, 3)).tolist() == [12, 39]


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 5), (5, 2), (2, 3, 4), (2, 1, 4, 3), (0, 3, 3)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.float32, torch.complex128])
def test_agrees_with_numpy_at_every_offset(shape, dtype):
    A = (numbered(*shape) * (1 + 2j if dtype.is_complex else 1)).to(dtype)
    for offset in range(1 - shape[-2], shape[-1]):
        assert_close(linalg_trace(A, offset=offset), torch.as_tensor(np.trace(A.numpy(), offset, -2, -1)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32])
def test_integers_and_bools_sum_to_int64(dtype):
    assert_close(linalg_trace(torch.ones(300, 300, dtype=dtype)), torch.tensor(300))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (2, 3, 0)])
def test_an_empty_matrix_gives_zero(shape):
    assert_close(linalg_trace(torch.ones(shape)), torch.zeros(shape[:-2]))


@pytest.mark.parametrize(("shape", "offset"), [((), 0), ((3,), 0), ((2, 3), 3), ((2, 3), -2), ((0, 0), 1)])
def test_errors_start_with_the_name_and_mention_the_argument(shape, offset):
    with pytest.raises(RuntimeError, match=r"^linalg_trace: .*\bA\b"):
        linalg_trace(torch.ones(shape), offset=offset)


def test_out_is_resized_cast_and_returned():
    out = torch.empty(0, dtype=torch.float64)
    assert linalg_trace(numbered(2, 3, 3), offset=-1, out=out) is out
    assert_close(out, torch.tensor([10.0, 28.0], dtype=torch.float64))
    with pytest.raises(RuntimeError, match=r"^linalg_trace: .*cannot be cast"):
        linalg_trace(torch.ones(2, 2), out=torch.tensor(0))
    with pytest.raises(RuntimeError, match=r"^linalg_trace: A is on cpu, but out is on meta"):
        linalg_trace(torch.ones(2, 2), out=torch.empty((), device="meta"))


def test_out_may_be_part_of_the_input():
    A = numbered(2, 3, 3)
    assert linalg_trace(A, out=A[:, 0, 0]).tolist() == [12, 39]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_derivatives(dtype):
    A = numbered(2, 3, 4).to(dtype).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda A: linalg_trace(A, offset=-1), A, check_forward_ad=True, check_batched_forward_grad=True
    )


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_grad_and_jvp():
    A = numbered(3, 2, 4).float()
    assert_close(torch.vmap(linalg_trace, in_dims=1)(A), linalg_trace(A.transpose(0, 1)))
    assert_close(torch.vmap(torch.func.grad(linalg_trace))(A), torch.eye(2, 4).expand_as(A))
    assert_close(torch.func.jvp(linalg_trace, (A,), (2 * A,))[1], 2 * linalg_trace(A))


def test_traceable():
    A = numbered(2, 3, 4).float()
    check_traceable(lambda A: linalg_trace(A, offset=1), A)
    out = torch.empty(2)
    torch.compile(lambda: linalg_trace(A, out=out), backend="aot_eager", fullgraph=True)()
    assert_close(out, linalg_trace(A))


def test_export_keeps_the_op_for_its_rule():
    class Trace(torch.nn.Module):
        def forward(self, A):
            return linalg_trace(A)

    program = torch.export.export(Trace(), (numbered(2, 3, 4),))
    assert torch.ops.meta_kernels.linalg_trace.default in [node.target for node in program.graph.nodes]
    assert propagate(program.graph, T(5, 3, 4, dtype=torch.int8)).outputs == (TensorSpec((5,), torch.int64),)


def test_the_rule_turns_an_offset_into_a_requirement():
    B, N, M = dims("B N M")
    assert infer(torch.ops.meta_kernels.linalg_trace.default, T(B, N, M, device="cuda")) == T(B, device="cuda")
    report = run(call(OP, T(), offset=-2), [T(N, M)])
    assert not report.guards
    assert [report.holds({"N": rows, "M": 1}) for rows in (2, 3)] == [False, True]
