"""Small CUDA programs whose requests to the allocator were recorded in a dry run. Each takes the sizes B and S."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

SIZES = [{"B": 6, "S": 704}, {"B": 1, "S": 333}, {"B": 13, "S": 1001}]
PROGRAMS: dict[str, Callable[[Any, Any], Any]] = {}
half, bf16 = torch.float16, torch.bfloat16


def real(*shape: Any, dtype: torch.dtype = torch.float32, grad: bool = True) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=grad)


def ids(*shape: Any, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device="cuda")


def flags(*shape: Any) -> torch.Tensor:
    return ids(*shape, dtype=torch.bool)


def tokens(B: Any, S: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return real(B, S, 192, dtype=dtype)


def images(B: Any, S: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return real(B, 24, S, 20, dtype=dtype)


def swapped(B: Any, S: Any) -> torch.Tensor:
    return real(S, B, 192).transpose(0, 1)


def last(B: Any, S: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return real(B, S, 20, 24, dtype=dtype).permute(0, 3, 1, 2)


def backward(result: Any, is_dense: bool = True) -> None:
    """From a dense gradient, or from one that is a single number expanded."""
    first = result[0] if isinstance(result, (tuple, list)) else result
    if first.requires_grad:
        first.backward(torch.empty_like(first) if is_dense else first.new_empty(()).expand(first.shape))


def add(make: Callable[..., Any], suffix: str = "", **functions: Callable[..., Any]) -> None:
    for name, function in functions.items():
        assert name + suffix not in PROGRAMS, name
        PROGRAMS[name + suffix] = lambda B, S, function=function: backward(
            function(make(B, S)), "expanded" not in suffix
        )


def layer(kind: type[nn.Module], *args: Any, is_training: bool = True, **options: Any) -> Callable[..., Any]:
    return lambda x: kind(*args, device="cuda", dtype=x.dtype, **options).train(is_training)(x)


def inferred(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.no_grad()(function)


def cast(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(x: torch.Tensor) -> Any:
        with torch.autocast("cuda", bf16):
            return function(x)

    return run


def labels(x: torch.Tensor) -> torch.Tensor:
    return ids(x.shape[0], *x.shape[2:])


def like(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x)


ROWS = {
    "linear": layer(nn.Linear, 192, 320),
    "layer_norm": layer(nn.LayerNorm, 192),
    "rms_norm": layer(nn.RMSNorm, 192),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "dropout": lambda x: F.dropout(x, 0.1),
    "cumsum": lambda x: x.cumsum(1),
    "reshape": lambda x: x.reshape(-1, 192) * 2,
    "contiguous": lambda x: x.contiguous().sin(),
    "product": lambda x: x @ x.mT,
    "topk": lambda x: x.topk(4),
    "sort": lambda x: x.sort(),
    "glu": F.glu,
    "prelu": lambda x: F.prelu(x, real(1, dtype=x.dtype)),
    "index_select": lambda x: x.index_select(1, ids(500)),
    "roll": lambda x: x.roll((3, 3), (1, 2)),
    "pad": lambda x: F.pad(x, (1, 2)),
}
add(tokens, **ROWS)
add(swapped, " of a transpose", **ROWS)
add(tokens, " with an expanded gradient", **ROWS)
add(partial(tokens, dtype=bf16), " in bfloat16", **ROWS)
add(tokens, " without gradients", **{name: inferred(function) for name, function in ROWS.items()})
add(
    tokens,
    silu=F.silu,
    mish=F.mish,
    log_sigmoid=F.logsigmoid,
    softmax_of_columns=lambda x: x.softmax(1),
    shared=lambda x: (y := x.sin()).cos() + y.exp() * y,
    squared=lambda x: (y := x.sin()) * y,
    power=lambda x: x.pow(3),
    division=lambda x: x / x.sum(-1, keepdim=True),
    scaled=lambda x: x * real(192) + real(192),
    full_slices=lambda x: x[:, None, :, :].sin(),
    halves=lambda x: x[..., :96] * x[..., 96:],
    chunks=lambda x: torch.mul(*x.chunk(2, -1)),
    select=lambda x: x[:, 0].sin(),
    mean_of_rows=lambda x: x.mean(1),
    sum_of_batches=lambda x: x.sum((0, 1)),
    mean=torch.mean,
    variance=lambda x: x.var(1),
    moments=lambda x: torch.var_mean(x, (0, 1)),
    deviation=lambda x: x.std(-1),
    amax=lambda x: x.amax(1),
    largest=lambda x: x.max(1),
    argmax=lambda x: x.argmax(1),
    norm=lambda x: x.norm(dim=-1),
    norm_of_columns=lambda x: x.norm(dim=(0, 1)),
    normalize=lambda x: F.normalize(x, dim=-1),
    logsumexp=lambda x: x.logsumexp(-1),
    count=lambda x: (x > 0).sum(-1),
    running_count=lambda x: (x > 0).cumsum(1),
    any_of_rows=lambda x: (x > 0).any(1),
    mixed_dtypes=lambda x: x * real(192, dtype=half),
    where=lambda x: torch.where(x > 0, x, 0.0),
    where_of_dtypes=lambda x: torch.where(x > 0, x, x.half()),
    masked_fill=lambda x: x.masked_fill(flags(x.shape[1], 1), 0.0),
    clamp=lambda x: x.clamp(0, 1),
    maximum=lambda x: torch.maximum(x, x.sin()),
    gather=lambda x: x.gather(2, ids(*x.shape[:2], 50)),
    scatter=lambda x: x.scatter(2, ids(*x.shape[:2], 50), real(*x.shape[:2], 50)),
    scatter_add=lambda x: x.scatter_add(2, ids(*x.shape[:2], 50), real(*x.shape[:2], 50)),
    scatter_mean=lambda x: x.scatter_reduce(2, ids(*x.shape[:2], 50), real(*x.shape[:2], 50), "mean"),
    index=lambda x: x.flatten(0, 1)[ids(5000)],
    index_of_two=lambda x: x[ids(5000), ids(5000)],
    index_inside=lambda x: x[:, ids(5000)],
    index_add=lambda x: x.index_add(1, ids(300), real(x.shape[0], 300, 192)),
    index_put=lambda x: x.index_put((ids(300), ids(300)), real(300, 192), accumulate=True),
    assignment=lambda x: (y := x.sin(), y[:, :, :50].mul_(2))[0],
    sort_of_columns=lambda x: x.sort(1),
    sort_of_all=lambda x: x.flatten().sort(),
    argsort=lambda x: x.argsort(-1, descending=True),
    cat=lambda x: torch.cat([x, x.sin()], -1),
    cat_of_dtypes=lambda x: torch.cat([x, x.half()], -1),
    stack=lambda x: torch.stack([x, x.sin()], -1),
    repeat=lambda x: x.repeat(1, 2, 1),
    repeat_interleave=lambda x: x.repeat_interleave(2, 2),
    flip=lambda x: x.flip(1),
    tril=torch.tril,
    einsum=lambda x: torch.einsum("bsd,btd->bst", x, x),
    einsum_without_gradients=inferred(lambda x: torch.einsum("bsd,de->ebs", x, real(192, 64))),
    strided_product=lambda x: x[..., ::2] @ real(96, 64),
    shared_product=lambda x: real(64, 192) @ x.mT,
    baddbmm=lambda x: torch.baddbmm(real(1, 1, x.shape[1]), x, x.mT),
    cdist=lambda x: torch.cdist(x, real(x.shape[0], 100, 192)),
    cosine=lambda x: F.cosine_similarity(x, x.sin(), -1),
    one_hot=lambda x: F.one_hot(ids(*x.shape[:2]), 50),
    weight_norm=lambda x: nn.utils.parametrizations.weight_norm(nn.Linear(192, 320, device="cuda"))(x),
    fourier=lambda x: torch.fft.irfft(torch.fft.rfft(x)),
    to_the_host=inferred(lambda x: x.mT[..., ::2].cpu()),
    cross_entropy=lambda x: F.cross_entropy(x.flatten(0, 1), ids(x.shape[0] * x.shape[1])),
    smoothed_cross_entropy=lambda x: F.cross_entropy(
        x.flatten(0, 1), ids(x.shape[0] * x.shape[1]), label_smoothing=0.1
    ),
    soft_cross_entropy=lambda x: F.cross_entropy(x.mT, like(x.mT)),
    cross_entropy_of_columns=lambda x: F.cross_entropy(x.mT, labels(x.mT)),
    mse=lambda x: F.mse_loss(x, like(x)),
    l1=lambda x: F.l1_loss(x, like(x)),
    smooth_l1=lambda x: F.smooth_l1_loss(x, like(x)),
    huber=lambda x: F.huber_loss(x, like(x)),
    kl_div=lambda x: F.kl_div(x, like(x), reduction="batchmean"),
    binary=lambda x: F.binary_cross_entropy(x, like(x)),
    binary_with_logits=lambda x: F.binary_cross_entropy_with_logits(x, like(x)),
    soft_margin=lambda x: F.soft_margin_loss(x, like(x)),
    autocast_linear=cast(lambda x: (linear := nn.Linear(192, 192, device="cuda"))(linear(x.sin()))),
    autocast_softmax=cast(lambda x: x.half().softmax(-1) + x.bfloat16().softmax(-1)),
    autocast_sum=cast(lambda x: x.bfloat16().sum(1)),
    autocast_cross_entropy=cast(lambda x: F.cross_entropy(x.bfloat16().flatten(0, 1), ids(x.shape[0] * x.shape[1]))),
    autocast_without_gradients=inferred(cast(lambda x: nn.Linear(192, 320, device="cuda")(x.sin()).sin())),
    checkpoint=lambda x: checkpoint(lambda y: y.sin().exp().cos(), x.sin(), use_reentrant=False).sin(),
    reentrant_checkpoint=lambda x: checkpoint(lambda y: y.sin().exp().cos(), x.sin(), use_reentrant=True).sin(),
    conv1d=lambda x: layer(nn.Conv1d, 192, 96, 3)(x.mT),
    depthwise_conv1d=lambda x: layer(nn.Conv1d, 192, 192, 4, groups=192, padding=3)(x.mT),
    batch_norm1d=lambda x: layer(nn.BatchNorm1d, 192)(x.mT),
    batch_norm_of_rows=lambda x: layer(nn.BatchNorm1d, 192)(x.flatten(0, 1)),
    lstm_cell=lambda x: layer(nn.LSTMCell, 192, 128)(x.flatten(0, 1)),
    gru_cell=lambda x: layer(nn.GRUCell, 192, 128)(x.flatten(0, 1)),
    bilinear=lambda x: nn.Bilinear(192, 192, 3, device="cuda")(x, x),
    multi_head=lambda x: nn.MultiheadAttention(192, 3, batch_first=True, device="cuda")(x, x, x),
    multi_head_for_inference=inferred(
        lambda x: nn.MultiheadAttention(192, 4, batch_first=True, device="cuda").eval()(x, x, x)
    ),
    encoder_layer=layer(nn.TransformerEncoderLayer, 192, 3, 256, batch_first=True),
    encoder_layer_for_inference=inferred(
        layer(nn.TransformerEncoderLayer, 192, 4, 256, batch_first=True, is_training=False)
    ),
)

PICTURES = {
    "conv": layer(nn.Conv2d, 24, 32, 3),
    "depthwise_conv": layer(nn.Conv2d, 24, 24, 3, groups=24),
    "transposed_conv": layer(nn.ConvTranspose2d, 24, 32, 2, 2),
    "batch_norm": layer(nn.BatchNorm2d, 24),
    "frozen_batch_norm": layer(nn.BatchNorm2d, 24, is_training=False),
    "group_norm": layer(nn.GroupNorm, 4, 24),
    "instance_norm": layer(nn.InstanceNorm2d, 24, affine=True),
    "max_pool": lambda x: F.max_pool2d(x, 2),
    "avg_pool": lambda x: F.avg_pool2d(x, 2),
    "global_pool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "adaptive_pool": lambda x: F.adaptive_avg_pool2d(x, 7),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, 7),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear_resize": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"),
    "reflection": lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    "replication": lambda x: F.pad(x, (1, 1, 1, 1), "replicate"),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "unfold": lambda x: F.unfold(x, 2),
    "dropout2d": F.dropout2d,
    "grid_sample": lambda x: F.grid_sample(x, real(x.shape[0], 50, 50, 2, dtype=x.dtype), align_corners=False),
    "pixel_cross_entropy": lambda x: F.cross_entropy(x, labels(x)),
}
add(images, **PICTURES)
add(last, " of channels last", **PICTURES)
add(images, " with an expanded gradient", **PICTURES)
add(partial(last, dtype=bf16), " in bfloat16", **PICTURES)
add(images, " without gradients", **{name: inferred(function) for name, function in PICTURES.items()})
add(
    lambda B, S: real(B, 8, S, 6, 10),
    conv3d=layer(nn.Conv3d, 8, 16, 3),
    batch_norm3d=layer(nn.BatchNorm3d, 8),
    max_pool3d=lambda x: F.max_pool3d(x, 2),
    avg_pool3d=lambda x: F.avg_pool3d(x, 2),
    trilinear=lambda x: F.interpolate(x, scale_factor=2, mode="trilinear"),
)
add(
    ids,
    embedding=lambda x: F.embedding(x, real(5000, 192)),
    small_embedding=lambda x: F.embedding(x, real(50, 192)),
    half_embedding=lambda x: F.embedding(x, real(50_000, 192, dtype=bf16)),
    embedding_of_a_transpose=lambda x: F.embedding(x.T, real(5000, 192)).transpose(0, 1).contiguous(),
    embedding_bag=lambda x: F.embedding_bag(x, real(5000, 192)),
)


def attention(
    kernel: SDPBackend, dtype: torch.dtype, width: int = 64, groups: int = 4, mask: Any = None, **options: Any
) -> Any:
    def run(B: Any, S: Any) -> None:
        query, key, value = (real(B, S, heads, width, dtype=dtype).transpose(1, 2) for heads in (4, groups, groups))
        with sdpa_kernel(kernel):
            bias = mask and mask(B, S)
            result = F.scaled_dot_product_attention(query, key, value, bias, enable_gqa=groups < 4, **options)
        backward(result.contiguous())

    return run


FLASH, EFFICIENT, MATH = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH
for _width in (32, 64, 80, 128, 256):
    PROGRAMS[f"flash attention of width {_width}"] = attention(FLASH, bf16, _width, dropout_p=0.1)
    PROGRAMS[f"efficient attention of width {_width}"] = attention(EFFICIENT, bf16, _width)
    PROGRAMS[f"efficient attention of width {_width} in float32"] = attention(EFFICIENT, torch.float32, _width)
PROGRAMS |= {
    "grouped flash attention": attention(FLASH, half, groups=2, dropout_p=0.1),
    "efficient attention with dropout": attention(EFFICIENT, half, 128, dropout_p=0.1),
    "efficient attention with a mask": attention(EFFICIENT, bf16, mask=lambda B, S: flags(B, 1, S, S)),
    "efficient attention with a bias": attention(EFFICIENT, torch.float32, mask=lambda B, S: real(1, 4, S, S)),
    "math attention": attention(MATH, torch.float32, is_causal=True),
    "math attention with a mask": attention(MATH, bf16, groups=2, mask=lambda B, S: flags(B, 1, S, S), dropout_p=0.1),
}


def training(optimizer: Callable[..., torch.optim.Optimizer], **options: Any) -> Any:
    def run(B: Any, S: Any) -> None:
        model = nn.Sequential(nn.Linear(192, 640, False), nn.ReLU(), nn.Linear(640, 256, False)).cuda()
        stepper = optimizer(model.parameters(), lr=0.1, **options)
        for _ in range(2):
            model(real(B, S, 192, grad=False)).mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            stepper.step()
            stepper.zero_grad()

    return run


for _name in [
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "Adamax",
    "AdamW",
    "ASGD",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
]:
    PROGRAMS[_name] = training(getattr(torch.optim, _name), foreach=True)
    PROGRAMS[f"{_name} in a loop"] = training(getattr(torch.optim, _name), foreach=False)
del PROGRAMS["ASGD in a loop"]  # it branches on a value, which a dry run does not have
PROGRAMS |= {"fused AdamW": training(torch.optim.AdamW, fused=True), "Muon": training(torch.optim.Muon)}
