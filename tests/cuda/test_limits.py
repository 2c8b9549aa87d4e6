"""The limits of CUDA's kernels, and torch's switches."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import meta_kernels
from meta_kernels import ShapeError, infer, trace
from meta_kernels.core.info import STATED
from meta_kernels.core.registry import RULES
from meta_kernels.core.target import SINCE_2_13, SINCE_2_15
from meta_kernels.testing.calls import run
from meta_kernels.testing.differences import difference
from symbolic import Dim, dims
from tests.cuda import tables
from tests.harness import T, bf16, f16, i64
from tests.harness.eager import Refusal

B, S = dims("B S")
aten = torch.ops.aten
# Past these eager cuts a count to 32 bits without a word, and so computes only a part of the result.
WRAPS_ROUND = (
    "a size of an image",
    "in a 3-D nearest resize's sample",
    "elements in a channel",
    "channels in a batch",
    "time steps",
)
# These are stated for the narrowest of an op's kernels, so another may go on for a while past 2**30.
BY_NARROWEST_KERNEL = ("softmax's rows", "flash attention's sequences", "batch norm's channels", "pool's channels")


def G(*shape, **options):
    return T(*shape, device="cuda", **options)


def attend(x, mask=None):
    return F.scaled_dot_product_attention(x, x, x, mask)


def fault(call, want):
    try:
        got = run(call, call.tensors).outputs
    except ShapeError as error:
        is_meant = isinstance(want, Refusal) or any(part in error.reason for part in WRAPS_ROUND + BY_NARROWEST_KERNEL)
        return None if is_meant else error.reason
    return want.message if isinstance(want, Refusal) else difference(want[0], got, {})


@pytest.mark.skipif(not SINCE_2_13, reason="earlier releases have other limits")
def test_rules_give_the_recorded_answers_on_both_sides_of_each_limit():
    found = [(call, fault(call, want)) for call, want in zip(*tables.read(tables.LIMITS), strict=True)]
    assert [f"{call}: {what}" for call, what in found if what] == []


def test_every_limit_belongs_to_a_rule():
    fields = "limits", "max_rank", "is_nondeterministic"
    assert {name for name, stated in STATED.items() if any(map(stated.get, fields))} <= RULES.keys()


@pytest.mark.parametrize(
    ("fn", "spec", "last"),
    [
        (lambda x: F.pad(x, (1,) * 4, mode="reflect"), G(B, 1, 1024, 1024), 2047),
        (lambda x: F.interpolate(x, scale_factor=2), G(B, 8, 2**16), 2047),
        (lambda x: F.interpolate(x, size=2, mode="bilinear", antialias=True), G(1, 1, B, B), 188),
        (lambda x: F.max_pool3d(x, 1), G(1, 1, 1, B, 1), 524_280),
        (lambda x: nn.GRU(2, 2, device="cuda")(x)[0], G(B, 1, 2), 65_535),
        (lambda x: x @ x.new_ones(8, 8), G(B, 1024, 8), 2**21 - 1),
        *([] if SINCE_2_15 else [(lambda x: torch.cdist(x, x, p=1), G(B, 4), 46_340)]),
    ],
)
def test_a_symbolic_limit_ends_where_known_sizes_are_refused(fn, spec, last):
    report = trace(fn, spec)
    assert (report.holds({"B": last}), report.holds({"B": last + 1})) == (True, False)
    shape = [last if size is B else size for size in spec.shape]
    assert trace(fn, G(*shape)).outputs == report.at({"B": last})
    with pytest.raises(ShapeError, match="on CUDA"):
        trace(fn, G(*[last + 1 if size is B else size for size in spec.shape]))
    assert not trace(lambda x: x.sum(), spec).limits


def test_attention_takes_only_as_many_queries_as_its_flash_kernel():
    def attend(query):
        key = query.new_ones(1, 1, 8, 8)
        return F.scaled_dot_product_attention(query, key, key)

    report = trace(attend, G(1, 1, B, 8).replace(dtype=torch.float16))
    assert (report.holds({"B": 2**31 - 128}), report.holds({"B": 2**31 - 127})) == (True, False)


@pytest.mark.parametrize(("order", "is_refused"), [((0, 1), False), ((1, 0), True)])
def test_a_contraction_is_limited_by_the_strides_of_its_intermediate_product(order, is_refused):
    """As in a dry run, where the batch-innermost layout gives cuBLAS a leading dimension of 8 * batch."""

    def contract(x):
        weight = x.new_empty_strided((8, 8, 8), (8, 1, 64) if is_refused else (64, 8, 1))
        return aten._trilinear(x, weight, x, [2, 3], [0], [1, 2], [1, 3])

    assert trace(contract, G(B, 8, order=order)).holds({"B": 2**28 + 1}) is not is_refused
    assert trace(contract, G(2**28 - 1, 8, order=order)).outputs.shape == (2**28 - 1, 8)
    with pytest.raises(ShapeError, match="cuBLAS") if is_refused else contextlib.nullcontext():
        trace(contract, G(2**28 + 1, 8, order=order))


def test_the_cpu_has_no_such_limits():
    assert not trace(lambda x: F.pad(x, (1,) * 4, mode="reflect") @ torch.ones(6, 6), T(B, 1, 4, 4)).limits


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_storage_size_that_overflows_is_refused(device):
    x = T(2**31, device=device)
    with pytest.raises(ShapeError, match="overflows"):
        infer(aten.diag_embed.default, x)
    assert infer(aten.expand.default, x, [2**31, 2**31]).shape == (2**31, 2**31)


@pytest.mark.skipif(not SINCE_2_13, reason="earlier releases give cuDNN any batch")
def test_past_cudnns_batch_another_kernel_runs():
    with meta_kernels.target("H100"):
        open_ended = trace(attend, G(B, 2, 8, 8, dtype=f16), G(8, 8, dtype=f16))
        bounded = trace(attend, G(Dim("B", max=100_000), 2, 8, 8, dtype=f16), G(8, 8, dtype=f16))
    assert "B <= 65535" in map(str, open_ended.limits)
    assert "B <= 65535" in map(str, bounded.guards)
    for report in (open_ended, bounded):
        assert (report.at({"B": 65_535}).stride, report.at({"B": 65_536}).stride) == ((128, 64, 8, 1), (128, 8, 16, 1))


@pytest.mark.parametrize(
    ("gpu", "kernels", "op"),
    [
        ("T4", None, "_scaled_dot_product_efficient_attention"),
        ("A100", None, "_scaled_dot_product_flash_attention"),
        ("H100", None, "_scaled_dot_product_cudnn_attention"),
        ("H100", [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION], "_scaled_dot_product_flash_attention"),
        ("A100", [SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], "_scaled_dot_product_cudnn_attention"),
    ],
)
def test_attention_runs_the_gpus_kernel_both_ways(gpu, kernels, op):
    with meta_kernels.target(gpu), sdpa_kernel(kernels, set_priority=True) if kernels else contextlib.nullcontext():
        report = trace(lambda x: attend(x.requires_grad_()).sum().backward(), G(B, 2, S, 8, dtype=f16))
    assert {f"aten.{op}", f"aten.{op}_backward"} <= {step.origin.op for step in report.steps}


def test_float8_needs_a_gpu_that_has_it():
    a, b = G(16, 32, dtype=torch.float8_e4m3fn), G(32, 16, dtype=torch.float8_e4m3fn, order=(1, 0))
    with meta_kernels.target("A100"), pytest.raises(ShapeError, match=r"needs compute capability 8\.9 or later"):
        infer(aten._scaled_mm.default, a, b, G(), G())
    with meta_kernels.target("L40S"):
        assert infer(aten._scaled_mm.default, a, b, G(), G(), out_dtype=bf16) == G(16, 16, dtype=bf16)


@contextlib.contextmanager
def determinism(mode):
    torch.set_deterministic_debug_mode(mode)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


@pytest.mark.parametrize(
    ("refused", "accepted"),
    [
        (lambda x: x.median(0), lambda x: x.median()),
        (lambda x: x.histc(), lambda x: x.long().histc()),
        (lambda x: F.adaptive_avg_pool2d(x, 2).sum().backward(), lambda x: F.avg_pool2d(x, 2).sum().backward()),
        (
            lambda x: F.cross_entropy(x, x.new_zeros(2, 4, 4, dtype=i64)),
            lambda x: F.cross_entropy(x, x.new_zeros(2, 4, 4, dtype=i64), reduction="none"),
        ),
        (
            lambda x: x.scatter_reduce(0, torch.zeros_like(x, dtype=i64), x, "prod"),
            lambda x: x.scatter_reduce(0, torch.zeros_like(x, dtype=i64), x, "sum"),
        ),
    ],
)
def test_deterministic_mode_refuses_some_cuda_kernels(refused, accepted):
    x = G(2, 3, 4, 4).replace(requires_grad=True)
    with determinism("error"):
        with pytest.raises(ShapeError, match="not deterministic"):
            trace(refused, x)
        trace(accepted, x)
    with determinism("warn"):
        trace(refused, x)


def test_deterministic_mode_refuses_on_the_cpu_what_eager_does():
    def put(x):
        return x.put(torch.zeros(1, dtype=i64), torch.ones(1))

    with determinism("error"):
        for attempt in (lambda: put(torch.ones(3)), lambda: trace(put, T(3))):
            with pytest.raises(RuntimeError, match="deterministic"):
                attempt()


def test_a_recurrent_layer_is_one_op_of_cudnns_unless_that_is_off():
    def step(x):
        nn.LSTM(4, 4, device="cuda").eval()(x)[0].sum().backward()

    with pytest.raises(ShapeError, match="training mode"):
        trace(step, G(S, B, 4))
    with torch.backends.cudnn.flags(enabled=False):
        trace(step, G(3, 2, 4))
    ops = [step.origin.op for step in trace(nn.LSTM(2, 2), G(2000, 1, 2), device="cuda").steps]
    assert (ops.count("aten._cudnn_rnn"), len(ops) < 20) == (1, True)


@pytest.mark.parametrize(("place", "device"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_generator_draws_only_on_its_own_kind_of_device(place, device):
    def draw(device):
        generator = torch.Generator(place).manual_seed(0)
        return torch.randn(3, device=device, generator=generator), generator.device.type

    assert trace(draw, place).outputs == (T(3, device=place), place)
    with pytest.raises(ShapeError, match=f"a {place} generator cannot draw on {device}"):
        trace(draw, device)


def test_torch_cuda_describes_the_target():
    def ask():
        cuda = torch.cuda
        sizes = cuda.get_device_properties(0).total_memory, cuda.device_count() > 0
        return (
            cuda.is_available(),
            cuda.get_device_name(),
            cuda.get_device_capability(),
            cuda.is_bf16_supported(False),
            *sizes,
        )

    with meta_kernels.target("T4") as gpu:
        assert trace(ask).outputs == (True, "Tesla T4", (7, 5), False, gpu.memory, True)
