"""Whole CUDA programs, each from building its model to the end of its second step.

`workloads.json` has their memory on a real H200 under torch 2.11, with what torch's MemTracker said there.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import meta_kernels
from symbolic import Dim

IDS, REAL = torch.int64, torch.float32
OPTIMIZERS = {
    "adamw": lambda params: torch.optim.AdamW(params),
    "fused": lambda params: torch.optim.AdamW(params, fused=True),
    "loop": lambda params: torch.optim.Adam(params, foreach=False),
    "sgd": lambda params: torch.optim.SGD(params, lr=1e-3, momentum=0.9),
    "adafactor": lambda params: torch.optim.Adafactor(params),
}


def pretrained_layout(head: str, family: str, **config: Any) -> Callable[[], torch.nn.Module]:
    """A transformers model with random weights."""

    def build() -> torch.nn.Module:
        import transformers

        return getattr(transformers, f"AutoModel{head}").from_config(getattr(transformers, f"{family}Config")(**config))

    return build


@dataclass
class Workload:
    name: str
    build: Callable[[], torch.nn.Module]
    inputs: dict[str, tuple[tuple[int | str, ...], torch.dtype]]  # a str is a named size
    sizes: list[dict[str, int]]
    optimizer: str | None = "adamw"  # None for inference
    dtype: torch.dtype = torch.float32
    autocast: torch.dtype | None = None
    checkpointing: bool = False
    channels_last: bool = False
    clip: bool = False
    micro_batches: int = 1
    trains: str = ""  # only the parameters whose names hold this
    device: str = "cuda"
    ranks: int = 1  # above 1, rank 0 of that many under FSDP, on torch's fake process group
    kernels: list[SDPBackend] = field(default_factory=list)  # the attention kernels left on; all, if empty

    def __call__(self, *tensors: torch.Tensor) -> torch.Tensor:
        torch.set_default_dtype(self.dtype)
        with torch.device(self.device):
            model = self.build().train(bool(self.optimizer))
        torch.set_default_dtype(torch.float32)
        inputs = {
            k: x.to(self.dtype) if x.is_floating_point() else x for k, x in zip(self.inputs, tensors, strict=False)
        }
        if self.channels_last:
            model.to(memory_format=torch.channels_last)
            inputs = {k: x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for k, x in inputs.items()}
        if self.checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        with contextlib.ExitStack() as stack:
            if self.kernels:
                stack.enter_context(sdpa_kernel(self.kernels))
            if self.ranks > 1:
                stack.callback(torch.distributed.destroy_process_group)
                self.shard(model)
            return self.train(model, inputs) if self.optimizer else self.infer(model, inputs)

    def shard(self, model: torch.nn.Module) -> None:
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
        from torch.testing._internal.distributed.fake_pg import FakeStore

        torch.distributed.init_process_group("fake", rank=0, world_size=self.ranks, store=FakeStore())
        mesh = torch.distributed.init_device_mesh(self.device, (self.ranks,))
        for part in (*model.model.layers, model):
            fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))

    def forward(self, model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast(self.device, self.autocast, enabled=self.autocast is not None):
            result = model(**inputs)
        return result if isinstance(result, torch.Tensor) else result[0]

    def infer(self, model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.no_grad():
            return self.forward(model, inputs)

    def train(self, model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        params = [p for name, p in model.named_parameters() if p.requires_grad_(self.trains in name).requires_grad]
        optimizer = OPTIMIZERS[self.optimizer](params)
        for _ in range(2):
            for _ in range(self.micro_batches):
                loss = self.forward(model, inputs).float().mean()
                loss.backward()
            if self.clip:
                torch.nn.utils.clip_grad_norm_(params, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return loss

    def specs(self) -> list[Any]:
        return [
            meta_kernels.TensorSpec([Dim(n) if isinstance(n, str) else n for n in shape], dtype, "cuda")
            for shape, dtype in self.inputs.values()
        ]

    def tensors(self, sizes: dict[str, int]) -> list[torch.Tensor]:
        """Real inputs, each made by one allocation."""
        made = []
        for name, (shape, dtype) in self.inputs.items():
            x = torch.empty([sizes.get(n, n) for n in shape], dtype=dtype, device=self.device)
            made.append(
                x.normal_() if dtype.is_floating_point else x.random_(0, 2) if "mask" in name else x.random_(3, 100)
            )
        return made


TOKENS = {"input_ids": (("B", "S"), IDS), "labels": (("B", "S"), IDS)}
PADDED = {**TOKENS, "attention_mask": (("B", "S"), IDS)}
PROMPT = {"input_ids": (("B", "S"), IDS)}
PICTURES = {"pixel_values": (("B", 3, "H", "H"), REAL), "labels": (("B",), IDS)}
FIXED_PICTURES = {**PICTURES, "pixel_values": (("B", 3, 224, 224), REAL)}


def at(names: str, *rows: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(names.split(), row, strict=False)) for row in rows]


bf16, f16 = torch.bfloat16, torch.float16
DECODER = {
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
    "use_cache": False,
}
LLAMA_8B = {
    **DECODER,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "dtype": bf16,
}
TEXT, SHORT = at("B S", (1, 333), (4, 512), (3, 1500)), at("B S", (1, 77), (8, 256), (12, 512))
IMAGES, BATCHES = at("B H", (2, 97), (32, 224), (12, 384)), at("B", (1,), (16,), (50,))
llama = pretrained_layout("ForCausalLM", "Llama", **DECODER)
resnet = pretrained_layout("ForImageClassification", "ResNet", num_labels=1000)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.cell, self.head = (
            nn.Embedding(10000, 512),
            nn.LSTM(512, 1024, 2, batch_first=True),
            nn.Linear(1024, 10000),
        )

    def forward(self, input_ids, labels):
        return nn.functional.cross_entropy(
            self.head(self.cell(self.table(input_ids))[0]).flatten(0, 1), labels.flatten()
        )


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()

        def block(a, b):
            return nn.Sequential(
                nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(8, b), nn.SiLU(), nn.Conv2d(b, b, 3, padding=1)
            )

        self.down = nn.ModuleList(block(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.up = nn.ModuleList(block(a + b, b) for a, b in zip(widths[::-1], widths[-2::-1], strict=False))

    def forward(self, x):
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            x = block(torch.cat([nn.functional.interpolate(x, size=skips[-1].shape[2:]), skips.pop()], 1))
        return x


def perceptron():
    return nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(2048, 2048), nn.GELU(), nn.Dropout(0.1))))


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), 6)


WORKLOADS = [
    Workload(
        "perceptron",
        perceptron,
        {"input": (("B", 2048), REAL)},
        at("B", (1,), (4096,), (20000,)),
        "loop",
        micro_batches=2,
    ),
    Workload("encoder", encoder, {"src": (("B", "S", 768), REAL)}, SHORT, clip=True),
    Workload("llama-autocast", llama, TOKENS, TEXT, autocast=bf16, clip=True),
    Workload("llama-flash", llama, TOKENS, TEXT, "fused", bf16, kernels=[SDPBackend.FLASH_ATTENTION]),
    Workload("llama-checkpointed", llama, PADDED, TEXT, "fused", bf16, checkpointing=True),
    Workload(
        "llama-plain-attention",
        pretrained_layout("ForCausalLM", "Llama", **DECODER, attn_implementation="eager"),
        TOKENS,
        at("B S", (1, 333), (4, 512), (2, 1024)),
        "sgd",
    ),
    Workload(
        "llama-prefill",
        pretrained_layout("ForCausalLM", "Llama", **{**DECODER, "use_cache": True}),
        PROMPT,
        TEXT,
        None,
        bf16,
    ),
    Workload("llama-sharded", llama, TOKENS, TEXT, ranks=8, clip=True),
    Workload(
        "mixtral",
        pretrained_layout("ForCausalLM", "Mixtral", **{**DECODER, "num_hidden_layers": 3}),
        TOKENS,
        TEXT,
        "fused",
        bf16,
    ),
    Workload("gpt2", pretrained_layout("ForCausalLM", "GPT2", use_cache=False), TOKENS, SHORT, autocast=bf16),
    Workload("bert", pretrained_layout("ForMaskedLM", "Bert"), PADDED, SHORT, autocast=f16),
    Workload(
        "t5",
        pretrained_layout("ForSeq2SeqLM", "T5", decoder_start_token_id=0, use_cache=False),
        {**PROMPT, "labels": (("B", "T"), IDS)},
        at("B S T", (1, 77, 9), (8, 256, 64), (12, 512, 100)),
        "adafactor",
    ),
    Workload(
        "vit",
        pretrained_layout("ForImageClassification", "ViT", num_labels=1000),
        FIXED_PICTURES,
        BATCHES,
        autocast=bf16,
    ),
    Workload("resnet", resnet, PICTURES, IMAGES, "sgd"),
    Workload("resnet-channels-last", resnet, PICTURES, IMAGES, "sgd", autocast=f16, channels_last=True),
    Workload("unet", UNet, {"x": (("B", 3, "H", "H"), REAL)}, at("B H", (1, 101), (8, 256), (3, 512)), autocast=bf16),
    Workload("lstm", Recurrent, TOKENS, at("B S", (1, 35), (64, 128), (20, 700)), "sgd", clip=True),
    Workload(
        "large-llama-8b",
        pretrained_layout("ForCausalLM", "Llama", **LLAMA_8B),
        TOKENS,
        at("B S", (1, 512), (2, 2048)),
        "fused",
        bf16,
        checkpointing=True,
    ),
]
