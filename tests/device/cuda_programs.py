"""CUDA code, from a float32 [2, 6, 16] tensor on the GPU to some tensors.

`python -m tests.device.cuda_programs {gpu,dry-run}` records their results on a CUDA build of torch.
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from meta_kernels.tensors.trees import leaves
from tests.harness.calls import spec_of

RECORDED = Path(__file__).with_suffix(".json")


def placed(x):
    with torch.device("cuda"):
        inside = torch.zeros(3), torch.tensor([1, 2]), nn.Linear(2, 2).weight
    made = torch.ones(2, device=0), torch.arange(4, device="cuda:1"), torch.tensor(1.0, device=x.device)
    moved = torch.ones(2).cuda(1), x.cpu(), x.to("cuda:1", torch.half), torch.ones(2).to(x), torch.ones(1).type_as(x)
    return (
        inside,
        made,
        moved,
        x.new_tensor([1, 2]),
        x.type("torch.cuda.LongTensor"),
        x.type(),
        x.is_cuda,
        x.get_device(),
    )


def default_device(x):
    torch.set_default_device("cuda")
    try:
        return torch.zeros(2), torch.tensor([1.0]), torch.eye(2, device="cpu")
    finally:
        torch.set_default_device(None)


def indexed(x):
    y = x.clone()
    y[:, 0] = 1.0
    y[[0, 1], :, 2] = 0
    return y, x[[1, 0]], x[:, torch.tensor([0, 2])], x[..., None, 1::2], x * torch.tensor(2.0)


def tied_weights(x):
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))
    model[1].weight = model[0].weight
    model.to("cuda")(x).sum().backward()
    return len(list(model.parameters())), model[1].weight.grad


def streams(x):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        noise = torch.randn(3, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    torch.cuda.synchronize()
    return noise, torch.ones(2).pin_memory().to("cuda", non_blocking=True)


def autocast(x, dtype=torch.bfloat16):
    weight = torch.ones(4, 16, device="cuda", requires_grad=True)
    with torch.autocast("cuda", dtype=dtype):
        y = F.linear(x, weight)
        loss = F.cross_entropy(y[:, 0], torch.zeros(2, dtype=torch.int64, device="cuda"))
        same = (
            y.relu(),
            y + y,
            torch.cat([y, x[..., :4]]),
            torch.ones(2, 2) @ torch.ones(2, 2),
            x.double() @ x.double().mT,
        )
        cast = y.softmax(-1), y.sum(), y.exp(), y**2, F.layer_norm(y, [4]), y.norm(), y.cumsum(0), F.mse_loss(y, y)
        products = torch.einsum("bsd,btd->bst", x, x), torch.addcmul(y, y, x[..., :4]), F.rms_norm(y, [4])
    loss.backward()
    return y, loss, same, cast, products, weight.grad


def attention(x, dtype=torch.float16, masked=False, width=8):
    q = x[..., : 2 * width].to(dtype).reshape(2, 6, 2, width).transpose(1, 2).requires_grad_()
    mask = torch.ones(6, 6, dtype=torch.bool, device="cuda") if masked else None
    result = F.scaled_dot_product_attention(q, q, q, mask, dropout_p=0.1, is_causal=not masked)
    return result, torch.autograd.grad(result.sum(), q)


def chosen_kernels(x):
    results = []
    for kernel in (SDPBackend.MATH, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION):
        for dtype in (torch.float16, torch.float32):
            try:
                results.append(sdpa_kernel(kernel)(attention)(x, dtype))
            except RuntimeError:
                results.append("refused")
    return results


def normed(x):
    model = nn.Sequential(nn.BatchNorm1d(6, affine=False), nn.Dropout(0.5), nn.GroupNorm(2, 6)).cuda()
    model(x).sum().backward()
    return model(x), model[2].weight.grad


PROGRAMS = {
    **{fn.__name__: fn for fn in (placed, default_device, indexed, tied_weights, streams, autocast, attention, normed)},
    "chosen_kernels": chosen_kernels,
    "autocast_to_float16": lambda x: autocast(x, None),
    "padded_attention": lambda x: attention(x, width=4),
    "masked_attention": lambda x: attention(x, masked=True),
    "float32_attention": lambda x: attention(x, torch.float32),
    "float64_attention": lambda x: attention(x, torch.float64),
}


def described(outputs):
    return [str(spec_of(leaf)) for leaf in leaves(outputs)]


def eager_results():
    return {name: described(fn(torch.ones(2, 6, 16, device="cuda"))) for name, fn in PROGRAMS.items()}


if __name__ == "__main__":
    found = {"source": sys.argv[1], "torch": torch.__version__, "results": eager_results()}
    RECORDED.write_text(json.dumps(found, indent=1) + "\n")
