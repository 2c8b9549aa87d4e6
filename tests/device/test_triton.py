"""Triton kernels, which need no GPU to be defined."""

import operator

import pytest
import torch

from meta_kernels import TensorSpec, infer, propagate, trace
from meta_kernels.testing import verify
from symbolic import Dim

triton = pytest.importorskip("triton")
tl = triton.language
B = Dim("B")
X = TensorSpec((B, 8), device="cuda")


@triton.jit
def kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64)], key=["n"])(kernel)
guessed = triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})(kernel)


def doubling(launcher, **constants):
    def double(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        launcher[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), **constants)
        return out

    return double


@torch.library.triton_op("triton_tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return doubling(torch.library.wrap_triton(kernel), BLOCK=64)(x)


double.register_autograd(lambda ctx, grad: double(grad))


def by_rows(x):
    out = torch.empty_like(x)
    kernel[(x.shape[0],)](x, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


@pytest.mark.parametrize(
    "fn",
    [
        double,
        doubling(kernel, BLOCK=64),
        doubling(tuned),
        doubling(guessed),
        doubling(torch.library.wrap_triton(kernel), BLOCK=64),
        doubling(torch.library.wrap_triton(tuned)),
    ],
)
def test_a_launch_holds_for_every_size(fn):
    report = trace(fn, x := TensorSpec((B, Dim("S")), device="cuda"))
    assert report.outputs == x and not report.guards


def test_a_block_size_holds_up_to_its_power_of_two():
    report = trace(by_rows, TensorSpec((B, Dim("S")), device="cuda"), hints={"S": 100})
    assert [report.holds({"B": 1, "S": n}) for n in (64, 65, 128, 129)] == [False, True, True, False]


def test_a_triton_op_is_inferred_and_differentiated():
    assert infer(double, X) == X
    assert (
        trace(lambda x: torch.autograd.grad(double(x).sum(), x)[0], X.replace(requires_grad=True)).outputs.shape
        == X.shape
    )


def test_a_launch_overwrites_known_values():
    def pick(x):
        ids = torch.full((4,), 99, device="cuda")
        kernel[(1,)](x, ids, 4, BLOCK=4)
        return x[:, ids]

    assert verify(pick, X).status == "proved"


@pytest.mark.parametrize("reinplace", [False, True])
def test_the_nodes_of_a_compilers_graph(reinplace):
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    graph = torch.fx.Graph()
    x, out = graph.placeholder("x"), graph.placeholder("out")
    options = {"kernel_idx": 0, "constant_args_idx": 0, "grid": [(1, 1, 1)], "tma_descriptor_metadata": {}}
    options["kwargs"] = {"x": x, "out": out, "n": 8}
    if reinplace:
        graph.call_function(wrap.triton_kernel_wrapper_mutation, (), options)
    else:
        copies = graph.call_function(wrap.triton_kernel_wrapper_functional, (), options | {"tensors_to_clone": ["out"]})
        out = graph.call_function(operator.getitem, (copies, "out"))
    graph.output(out)
    spec = X.replace(stride=(16, 1), storage_offset=2)
    assert propagate(graph, X, spec).outputs == spec
