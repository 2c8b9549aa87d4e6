"""Random programs of the ops whose kernel depends on the GPU or on a library. Each is named by its arguments."""

import random
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}


@dataclass(frozen=True)
class Laid:
    """A dense tensor, with its dimensions in memory from outermost to innermost."""

    shape: tuple
    dtype: torch.dtype
    order: tuple = ()

    def make(self, needs_grad=False):
        order = self.order or tuple(range(len(self.shape)))
        x = torch.empty_permuted(self.shape, order, dtype=self.dtype, device="cuda").zero_()
        return x.requires_grad_() if needs_grad and x.is_floating_point() else x

    def __repr__(self):
        return f"{str(self.dtype)[6:]}{list(self.shape)}{''.join(map(str, self.order))}"


def made(arguments):
    return [x.make() if isinstance(x, Laid) else x for x in arguments]


def call(name, *arguments):
    return getattr(torch.ops.aten, name)(*made(arguments))


def under(kernels, f, *args):
    if not kernels:
        return f(*args)
    with sdpa_kernel([KERNELS[name] for name in kernels], set_priority=True):
        return f(*args)


def attend(what, q, k, v, mask, dropout, is_causal, needs_grad):
    operands = [x.make(needs_grad > 0) for x in (q, k, v)]
    mask = mask and mask.make(needs_grad > 1)
    f = torch._fused_sdp_choice if what == "choice" else F.scaled_dot_product_attention
    y = f(*operands, mask, dropout, is_causal, enable_gqa=q.shape[1] != k.shape[1] or q.shape[1] != v.shape[1])
    if what == "choice" or not needs_grad:
        return y
    operands += [mask] if mask is not None and mask.requires_grad else []
    return y, torch.autograd.grad(y, operands, torch.zeros(y.shape, dtype=y.dtype, device="cuda"))


def attention(rng):
    dtype, batch, heads = rng.choice([f16, f16, bf16, bf16, bf16, f32]), rng.choice([1, 2, 3]), rng.choice([1, 4, 8])
    key_heads = rng.choice([heads, heads, heads, 1, max(heads // 2, 1)])
    value_heads = rng.choice([key_heads] * 12 + [1, heads])
    queries = rng.choice([1, 7, 64, 128, 257])
    keys = rng.choice([queries, queries, queries, 1, 7, 64, 300])
    width = rng.choice([1, 6, 8, 12, 40, 64, 64, 64, 72, 128, 128, 160, 192, 200, 256, 264])
    order = rng.choice([(0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
    shapes = (batch, heads, queries, width), (batch, key_heads, keys, width)
    shapes += ((batch, value_heads, keys, rng.choice([width] * 6 + [64, 128, 256])),)
    q, k, v = (Laid(s, dtype, order if rng.random() < 0.85 else tuple(rng.sample(range(4), 4))) for s in shapes)
    masks = [(queries, keys), (batch, 1, queries, keys), (batch, heads, queries, keys), (batch, 1, 1, keys)]
    masks += [(1, queries, keys), (1, keys), (1, heads, queries, 1)]
    mask = None
    if rng.random() < 0.4:
        shape = rng.choice(masks)
        order = rng.choice([()] * 8 + [tuple(range(len(shape)))[::-1]])
        mask = Laid(shape, rng.choice([torch.bool, torch.bool, dtype, dtype, f32]), order)
    options = (
        rng.choice([0.0, 0.0, 0.0, 0.0, 0.1, 0.5]),
        rng.random() < (0.05 if mask else 0.5),
        rng.choice([0, 0, 1, 1, 2]),
    )
    kernels = rng.sample(list(KERNELS), rng.choice([0, 0, 0, 0, 1, 2, 3]))
    return [partial(under, kernels, attend, what, q, k, v, mask, *options) for what in ("choice", "result")]


def image(rng, shape, dtype):
    last = (0, *range(2, len(shape)), 1)
    return Laid(tuple(shape), dtype, rng.choice([(), (), last, last, tuple(rng.sample(last, len(shape)))]))


def without_cudnn(f, *args):
    with torch.backends.cudnn.flags(enabled=False):
        return f(*args)


def convolution(rng):
    rank, dtype, transposed = rng.choice([1, 2, 2, 2, 3]), rng.choice([f32, f32, f16, bf16, f64]), rng.random() < 0.35
    inputs = rng.choice([1, 3, 8, 16, 64])
    groups = rng.choice([1, 1, inputs, 2 - inputs % 2])
    filters = groups * rng.choice([1, 1, 2, 16])
    size, step, dilation = (rng.choice(c) for c in ([1, 1, 3, 3, 7], [1, 1, 2], [1, 1, 1, 2]))
    sides = [rng.choice([1, 8, 15, 32][: 3 if rank == 3 else 4]) for _ in range(rank)]
    x = image(rng, [rng.choice([1, 2, 8]), inputs, *sides], dtype)
    channels = [inputs, filters // groups] if transposed else [filters, inputs // groups]
    weight, bias = image(rng, channels + [size] * rank, dtype), rng.choice([None, Laid((filters,), dtype)])
    extra = rng.choice([0, 0, max(step, dilation) - 1]) if transposed else 0
    rest = [step] * rank, [dilation * (size // 2)] * rank, [dilation] * rank, transposed, [extra] * rank, groups
    sides = [(n - 1) * step + 1 + extra if transposed else (n - 1) // step + 1 for n in sides]
    grad, wanted = image(rng, [x.shape[0], filters, *sides], dtype), [rng.random() < 0.8, True, bias is not None]
    start = partial(without_cudnn, call) if rng.random() < 0.2 else partial(call)
    return [
        partial(start, "convolution", x, weight, bias, *rest),
        partial(start, "convolution_backward", grad, x, weight, bias and [filters], *rest, wanted),
    ]


def narrow_product(rng):
    m, k, n = (rng.choice([1, 8, 16, 17, 20, 24, 32, 32, 40, 64, 128, 256]) for _ in range(3))
    left, right = rng.choice([(0, 1)] * 2 + [(1, 0)]), rng.choice([(1, 0)] * 2 + [(0, 1)])
    integers = (
        Laid((max(m, 18), -(-k // 8) * 8), torch.int8, left),
        Laid((-(-k // 8) * 8, -(-n // 8) * 8), torch.int8, right),
    )
    half = rng.choice([bf16, bf16, f16, f32])
    grouped = Laid((3, m, k), half), Laid((3, k, n), half, rng.choice([(0, 1, 2), (0, 2, 1)]))
    if rng.random() < 0.9:
        k, n, left, right = -(-k // 16) * 16, -(-n // 16) * 16, (0, 1), (1, 0)
    eights = [rng.choice([torch.float8_e4m3fn] * 3 + [torch.float8_e5m2]) for _ in range(2)]
    scales = [Laid(shape, f32) for shape in rng.choice([((), ()), ((1,), (1,)), ((m, 1), (1, n)), ((m, 1), (1, n))])]
    result = rng.choice([None, bf16, bf16, f16, f32, torch.float8_e4m3fn, torch.float8_e5m2])
    bias = rng.choice([None, None, Laid((n,), bf16), Laid((n,), f16)])
    scaled = Laid((m, k), eights[0], left), Laid((k, n), eights[1], right), *scales, bias, None, result
    return [
        partial(call, "_scaled_mm", *scaled),
        partial(call, "_int_mm", *integers),
        partial(call, "_grouped_mm", *grouped),
    ]


def recur(kind, x, options, is_training, is_packed, cast):
    layer = getattr(torch.nn, kind)(x.shape[2], 6, device="cuda", dtype=x.dtype, **options).train(is_training)
    data = x = x.make(needs_grad=True)
    if is_packed:
        batch, steps = x.shape[:2] if layer.batch_first else x.shape[1::-1]
        data = pack_padded_sequence(x, [max(steps - at, 1) for at in range(batch)], layer.batch_first)
    with torch.autocast("cuda", cast, enabled=cast is not None):
        y, state = layer(data)
    y = y.data if is_packed else y
    return y, state, torch.autograd.grad(y.sum(), [x, *layer.parameters()]) if is_training else ()


def recurrent(rng):
    kind, dtype = rng.choice(["LSTM", "LSTM", "GRU", "RNN"]), rng.choice([f32, f32, f16, bf16, f64])
    options = {name: rng.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    options |= rng.choice([{}, {"num_layers": 2}, {"num_layers": 2, "dropout": 0.5}])
    options |= {"proj_size": 3} if kind == "LSTM" and rng.random() < 0.3 else {}
    x = Laid((rng.choice([1, 2, 5]), rng.choice([1, 3]), 4), dtype, rng.choice([(), (), (1, 0, 2), (2, 1, 0)]))
    cast = rng.choice([None, None, None, f16, bf16])
    start = partial(without_cudnn, recur) if rng.random() < 0.25 else partial(recur)
    return [partial(start, kind, x, options, rng.random() < 0.7, rng.random() < 0.25, cast)]


def programs(seed, scale=1):
    found = {}
    for make, count in ((attention, 60), (convolution, 30), (narrow_product, 15), (recurrent, 15)):
        rng = random.Random(f"{seed} {make.__name__}")
        for program in (each for _ in range(count * scale) for each in make(rng)):
            words = [getattr(x, "__name__", None) or repr(x) for x in (program.func, *program.args)]
            found[" ".join(words).replace("torch.", "").replace(", ", ",")] = program
    return found
