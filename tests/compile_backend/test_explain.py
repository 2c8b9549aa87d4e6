import pytest
import torch

from compile_backend import explain
from meta_kernels import ShapeError, TensorSpec
from symbolic import Dim
from tests.compile_backend.helpers import tensors
from tests.compile_backend.test_plan import momentum

SCALAR = TensorSpec(())


def on_gpu(count=2, dtype=torch.float32, device="cuda", shape=(4, 3), **options):
    return [TensorSpec(shape, dtype, device, **options)] * count


def calls(text):
    return [
        line.split(" = ")[1].split("(")[0] for line in text.partition("Code:")[2].splitlines() if "= torch." in line
    ]


@pytest.mark.parametrize("rows", [4, Dim("N")])
def test_a_cuda_loop_is_merged(rows):
    text = explain(momentum, *[on_gpu(3, shape=(rows, 3))] * 3, SCALAR)
    assert calls(text) == ["torch._foreach_mul_", "torch._foreach_add_", "torch._foreach_add_"]
    assert "_foreach_mul_ merges 3 calls, float32 on cuda:0" in text and text.count(".item()") == 1


def test_a_mixed_call_is_split_and_its_results_put_back_in_order():
    xs = [*on_gpu(1), *on_gpu(1, torch.half), *on_gpu(1, device="cuda:1")] * 2 + on_gpu(1, stride=(6, 2))
    text = explain(lambda xs, s: torch._foreach_div(xs, s), xs, SCALAR)
    for line in ("float32 on cuda:0: indices 0, 3", "float16 on cuda:0: indices 1, 4", "on cuda:1: indices 2, 5"):
        assert line in text
    assert "self[6] is not dense" in text and calls(text) == ["torch._foreach_div"] * 4
    code = text.partition("Code:\n")[2].replace("\n  ", "\n").strip()
    exec(code, namespace := {"torch": torch})
    values, scale = tensors(7), torch.tensor(2.0)
    torch.testing.assert_close(namespace["forward"](None, scale, *values), torch._foreach_div(values, scale))


@pytest.mark.parametrize(
    ("fn", "xs", "reason"),
    [
        (lambda xs, s: torch._foreach_add(xs, s, alpha=2), on_gpu() + on_gpu(2, torch.half), "cannot stand alone"),
        (lambda xs, s: torch._foreach_pow(2.0, xs), on_gpu() + on_gpu(2, torch.int64), "splitting would turn"),
        (lambda xs, s: torch._foreach_neg_(xs + xs[:1]), on_gpu() + on_gpu(2, torch.half), "may share"),
        (lambda xs, s: [2.0**x for x in xs], on_gpu(2, torch.int64), "would give int64"),
        (lambda xs, s: [x * 2 for x in xs], on_gpu(requires_grad=True), "autograd records it"),
        (lambda xs, s: [x * 2 for x in xs], on_gpu(stride=(6, 2)), "not dense"),
        (lambda xs, s: [x * 2 for x in xs], on_gpu(shape=(1 << 25,)), "too large"),
        (lambda xs, s: xs[0].sin().sin(), on_gpu(), "no other call"),
        (lambda xs, s: [x * 2 for x in xs], on_gpu(device="cpu"), "no multi-tensor route on cpu"),
    ],
)
def test_why_a_call_stays_slow(fn, xs, reason):
    text = explain(fn, xs, SCALAR)
    assert reason in text and "Groups:\n  none" in text


def test_a_cpu_list_against_a_cuda_list_stays_an_error():
    with pytest.raises(RuntimeError, match="device") as raised:
        explain(lambda xs, ys: torch._foreach_add_(xs, ys), on_gpu(), on_gpu(device="cpu"))
    assert "cpu" in str(raised.value)


def test_cudas_own_refusals_are_raised():
    with pytest.raises(ShapeError, match="no cuda kernel for int64"):
        explain(lambda a: a @ a.T, *on_gpu(1, torch.int64))


def test_devices_in_the_code_and_graph_breaks():
    def fn(x):
        y = x[1:] + torch.ones(3, device=x.device)
        torch._dynamo.graph_break()
        return y.contiguous() + 1

    text = explain(fn, *on_gpu(1, device="cuda:1"))
    assert "type='cuda', index=1" in text and "Graph 2" in text and "Not checked" not in text


def test_real_tensors_are_left_alone_however_often_it_is_asked():
    held = torch.zeros(3)

    def fn(x):
        held.add_(1)
        x.add_(1)

    for size in range(2, 12):
        x = torch.zeros(size)
        assert "Graph 1" in explain(fn, x) and not x.any() and not held.any()


def test_bad_input():
    with pytest.raises(TypeError, match="function or module"):
        explain(3)
