"""How long `verify` takes on whole models, and how its verdicts on random programs stand up to eager.

python -m tests.benchmarks.verify [number of programs]
"""

import sys
import time
from collections import Counter

import torch
from torch import nn

from meta_kernels import TensorSpec
from meta_kernels.testing import verify
from symbolic import dims
from tests.models import DECODER, FirstOutput, from_config
from tests.testing.programs import check

B, S, H, W = dims("B S H W")


class Block(nn.Module):
    """A pre-norm transformer block, with its attention written out."""

    def __init__(self, width=768, heads=12):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        future = torch.ones(length, length, dtype=torch.bool, device=x.device).triu(1)
        weights = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(x)


class Guarded(nn.Linear):
    """A layer with a test of values, whose sides meet again."""

    def forward(self, x):
        x = x + super().forward(x)
        if x.isnan().any():
            x = x.nan_to_num()
        return x


def models(device):
    tokens, images = TensorSpec((B, S, 768), device=device), TensorSpec((B, 3, H, W), device=device)
    resnet = from_config("ResNet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])()
    features = {"last_hidden_state": (B, 512, (H + 31) // 32, (W + 31) // 32), "pooler_output": (B, 512, 1, 1)}
    yield "transformer block", Block(), tokens, tokens
    yield "nn.TransformerEncoderLayer", nn.TransformerEncoderLayer(768, 12, batch_first=True), tokens, tokens
    llama = FirstOutput(from_config("Llama", **DECODER | {"num_hidden_layers": 32})())
    yield "Llama, 32 layers", llama.eval(), TensorSpec((B, S), torch.int64, device), (B, S, 32)
    for count in (20, 40, 80):
        yield f"{count} tests for NaN", nn.Sequential(*[Guarded(768, 768) for _ in range(count)]), tokens, tokens
    yield "ResNet-18, eval", resnet.eval(), images, features
    yield "ResNet-18, train", resnet.train(), images, features


def main(programs=2000):
    torch.set_num_threads(1)
    for device in ("cpu", "cuda"):
        for name, model, x, returns in models(device):
            start = time.process_time()
            verdict = verify(model, x, returns=returns, device=device)
            str(verdict)
            needs = "" if verdict.status == "proved" else f", works if {verdict.works_if}"
            seconds = time.process_time() - start
            print(f"{name:28}{device:5}{seconds:6.2f} s  {verdict.status}, {verdict.paths} paths{needs}", flush=True)
    counts = Counter()
    for seed in range(programs):
        status, fault = check(seed)
        counts.update([status, *["wrong"] * bool(fault)])
        if fault:
            print(fault, flush=True)
    print(
        f"{programs} programs:", ", ".join(f"{counts[key]} {key}" for key in ("proved", "refuted", "unknown", "wrong"))
    )
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
