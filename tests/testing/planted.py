"""Shape bugs of many kinds. Each function is buggy, or with `mended` is its correct twin."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from meta_kernels import TensorSpec
from symbolic import Dim, dims

B, S, T, N = dims("B S T N")
H, W = dims("H W", min=8)


@dataclass(frozen=True)
class Planted:
    buggy: object
    mended: object
    inputs: tuple
    returns: object
    usual: dict  # sizes at which the bug hides, if there are any


BUGS = {}


def X(*shape, dtype=torch.float32, device="cpu"):
    return TensorSpec(shape, dtype, device)


def planted(*inputs, returns=None, **usual):
    def register(fn):
        BUGS[fn.__name__] = Planted(partial(fn, mended=False), partial(fn, mended=True), inputs, returns, usual)
        return fn

    return register


@planted(X(B, S, 8), returns=X(B, 8), B=4, S=6)
def bare_squeeze(x, mended):
    pooled = x.mean(1, keepdim=True)
    return pooled.squeeze(1) if mended else pooled.squeeze()


@planted(X(B, 2, H, W), returns=X(B, 6, H, W), B=2, H=16, W=32)
def unet_skip_at_odd_sizes(x, mended):
    skips = []
    for _ in range(2):
        skips.append(x)
        x = F.max_pool2d(x, 2)
    for skip in reversed(skips):
        x = F.interpolate(x, size=skip.shape[2:]) if mended else F.interpolate(x, scale_factor=2)
        x = torch.cat([x, skip], 1)
    return x


@planted(X(B, Dim("S", max=1024), 8), returns=X(B, Dim("S", max=1024), 8), B=2, S=128)
def short_position_embedding(x, mended):
    return x + nn.Embedding(1024 if mended else 512, 8)(torch.arange(x.shape[1]))


@planted(X(B, Dim("S", max=300), 8), B=2, S=128)
def short_position_buffer(x, mended):
    return x + torch.zeros(300 if mended else 256, 8)[: x.shape[1]]


@planted(X(Dim("S", max=64), 8), S=32)
def relative_positions_off_by_one(x, mended):
    steps = torch.arange(x.shape[0])
    return torch.zeros(127)[steps[:, None] - steps[None, :] + (63 if mended else 64)]


@planted(X(B, 1), X(B), returns=X(B), B=1)
def accidental_broadcast(predicted, target, mended):
    return ((predicted[:, 0] if mended else predicted) - target).flatten() ** 2


@planted(X(B, 4, S, 8), returns=X(B, S, 32), B=2, S=1)
def view_after_transpose(x, mended):
    x = x.transpose(1, 2)
    return (x.contiguous() if mended else x).view(x.shape[0], -1, 32)


@planted(X(B, S, 8), returns=X(B, S, 8), B=2, S=100)
def branch_at_rare_sizes(x, mended):
    if x.shape[1] % 97 == 13 and x.shape[1] > 1000:
        return x.flip(1) if mended else x[:, 1:]
    return x


@planted(X(B, S, 8, device="cuda"), returns=X(B, S, 8, device="cuda"))
def cpu_tensor_in_a_cuda_model(x, mended):
    return x * torch.arange(x.shape[1], device=x.device if mended else None)[:, None]


@planted(X(B, S, 8), returns=X(B, S * 8), B=32, S=5)
def hard_coded_batch(x, mended):
    return x.reshape(x.shape[0] if mended else 32, -1)


@planted(X(B, 2, H, W), returns=X(B, 5), B=2, H=8, W=8)
def flatten_into_a_fixed_linear(x, mended):
    x = F.adaptive_avg_pool2d(x, 4) if mended else F.avg_pool2d(x, 2)
    return nn.Linear(32, 5)(x.flatten(1))


@planted(X(B, N), returns=X(B, (N + 1) // 2), B=2, N=16)
def uneven_chunks(x, mended):
    value, gate = (F.pad(x, (0, x.shape[1] % 2)) if mended else x).chunk(2, -1)
    return value * gate


@planted(X(B, S), returns=X(B, (S + 7) // 8, 8), B=2, S=64)
def windows_without_padding(x, mended):
    return (F.pad(x, (0, -x.shape[1] % 8)) if mended else x).reshape(x.shape[0], -1, 8)


@planted(X(B, S), returns=X(B, (S + 7) // 8 * 8), B=2, S=13)
def padding_by_a_whole_window(x, mended):
    missing = 8 - x.shape[1] % 8
    return F.pad(x, (0, missing % 8 if mended else missing))


@planted(X(B, S), B=2, S=20)
def top_k_of_too_few(x, mended):
    return x.topk(min(5, x.shape[1]) if mended else 5).values


@planted(X(B, 8), returns=X(B, 8), B=4)
def batch_norm_on_one_sample(x, mended):
    return nn.BatchNorm1d(8).train(not mended or bool(x.shape[0] > 1))(x)


@planted(X(B, S, 8), X(B, T, 8), returns=X(B, S, T), B=2, S=6, T=6)
def square_mask_in_cross_attention(q, k, mended):
    mask = torch.ones(q.shape[1], (k if mended else q).shape[1], dtype=torch.bool).tril()
    return (q @ k.mT).masked_fill(~mask, 0.0)


@planted(X(B, S, 8), X(B, S), returns=X(B, S, 8), B=8, S=8)
def mask_on_the_wrong_axes(x, mask, mended):
    return x * (mask[..., None] if mended else mask)


@planted(X(B, 2, S), returns=X(B, 2, S), B=2, S=15)
def transposed_convolution_loses_a_sample(x, mended):
    down, up = nn.Conv1d(2, 2, 3, 2, 1), nn.ConvTranspose1d(2, 2, 3, 2, 1)
    return up(down(x), output_size=x.shape[2:]) if mended else up(down(x))


@planted(X(B, 2, S), returns=X(B, 2, S + 8), B=2, S=16)
def reflection_wider_than_the_input(x, mended):
    return F.pad(x, (4, 4), mode="replicate" if mended else "reflect")


@planted(X(B, 2, S), B=2, S=16)
def kernel_longer_than_the_input(x, mended):
    return nn.Conv1d(2, 2, 7, padding=3 if mended else 0)(x)


@planted(X(B, Dim("S", min=2)), returns=X(B, Dim("S", min=2)), B=2, S=16)
def inverse_fft_of_an_odd_length(x, mended):
    return torch.fft.irfft(torch.fft.rfft(x), n=x.shape[1] if mended else None)


@planted(X(B, S), returns=X(B, S - S % 4), B=2, S=15)
def slice_to_minus_zero(x, mended):
    extra = x.shape[1] % 4
    return x[:, : x.shape[1] - extra] if mended else x[:, :-extra]


@planted(X(B, S, 8), returns=X(B, 8), B=2, S=16)
def second_token_of_one(x, mended):
    return x[:, -1 if mended else 1]


@planted(X(B, S, 8, dtype=torch.bfloat16), returns=X(B, S, 8, dtype=torch.bfloat16), B=2, S=16)
def promotion_on_the_long_path(x, mended):
    if x.shape[1] > 256:
        x = x * torch.ones(8, dtype=x.dtype if mended else None)
    return x


@planted(X(B, S, 5), X(B, S, dtype=torch.int64), returns=X(), B=2, S=5)
def classes_on_the_wrong_axis(logits, labels, mended):
    return F.cross_entropy(logits.transpose(1, 2) if mended else logits, labels)


@planted(X(B, S, 8), returns=X(B, 4), B=3, S=3)
def recurrent_layer_without_batch_first(x, mended):
    return nn.GRU(8, 4, batch_first=mended)(x)[1][0]


@planted(X(B, 8), returns=X(B, 8), B=1)
def write_to_an_expanded_tensor(x, mended):
    total = torch.zeros(1, 8).expand(x.shape[0], 8)
    return (total.clone() if mended else total).add_(x)


@planted(X(B, S), returns=X(B, S), B=9, S=4)
def unpacking_too_few_chunks(x, mended):
    first, second, third = x.tensor_split(3) if mended else x.chunk(3)
    return torch.cat([first, second, third])


@planted(X(B, Dim("S", max=48), 8), X(B, Dim("T", max=32), 8), B=2, S=8, T=8)
def cache_overflow(past, new, mended):
    cache = torch.zeros(past.shape[0], 80 if mended else 64, 8)
    cache[:, past.shape[1] : past.shape[1] + new.shape[1]] = new
    return cache


@planted(X(B, S), returns=X(B), B=2, S=5)
def division_by_a_size_of_zero(x, mended):
    return x.sum(1) * (100 // (max(x.shape[1] - 1, 1) if mended else x.shape[1] - 1))


@planted(X(B, S), returns=X(B, S), B=2, S=64)
def failed_assertion(x, mended):
    assert mended or x.shape[0] * x.shape[1] != 391, "an unlucky number of tokens"
    return x


@planted(X(B, 2, H, W), returns=X(B, 2, (H + 1) // 2, (W + 1) // 2), B=2, H=16, W=16)
def shortcut_that_rounds_the_other_way(x, mended):
    return nn.Conv2d(2, 2, 3, 2, 1)(x) + F.avg_pool2d(x, 2, ceil_mode=mended)


@planted(X(B, 3, H, W), returns=X(B, W, H, 3), B=2, H=16, W=16)
def height_and_width_swapped(x, mended):
    return x.permute(0, 3, 2, 1) if mended else x.permute(0, 2, 3, 1)
