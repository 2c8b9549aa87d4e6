"""Unmodified model families from transformers and torch.nn, built from small configs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from meta_kernels import TensorSpec
from symbolic import Dim, dims

B, S, H, W = dims("B S H W")
TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
DECODER = TEXT | {"num_key_value_heads": 2, "use_cache": False, "pad_token_id": 0}
SEQ2SEQ = {
    "d_model": 32,
    "vocab_size": 99,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "use_cache": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
LENGTHS = ({"B": 1, "S": 9}, {"B": 3, "S": 2}, {"B": 2, "S": 17})
PICTURES = ({"B": 1, "H": 64, "W": 70}, {"B": 3, "H": 45, "W": 64}, {"B": 2, "H": 97, "W": 33})
BATCHES = ({"B": 1}, {"B": 2}, {"B": 5})


@dataclass(frozen=True)
class Family:
    build: Callable[[], nn.Module]
    inputs: dict  # by argument name: (shape, dtype)
    sizes: tuple = LENGTHS

    def specs(self, device="cpu"):
        return {name: TensorSpec(shape, dtype, device) for name, (shape, dtype) in self.inputs.items()}


def from_config(family, **config):
    def build():
        import transformers

        return transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**config))

    return build


class FirstOutput(nn.Module):
    """A model that takes tensors in order and returns one."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


IDS = {"input_ids": ((B, S), torch.int64)}
MASKED = IDS | {"attention_mask": ((B, S), torch.int64)}
TARGETS = {"decoder_input_ids": ((B, Dim("T")), torch.int64)}
PAIRS = tuple(sizes | {"T": length} for sizes, length in zip(LENGTHS, (4, 7, 2), strict=True))
PIXELS = {"pixel_values": ((B, 3, H, W), torch.float32)}
SQUARE = {"pixel_values": ((B, 3, 32, 32), torch.float32)}
SEQUENCE = ((B, S, 16), torch.float32)

# Without a mask, the decoders branch in Python on whether the batch is 1.
FAMILIES = {
    "llama": Family(from_config("Llama", **DECODER), MASKED),
    "mistral": Family(from_config("Mistral", **DECODER), MASKED),
    "qwen3": Family(from_config("Qwen3", **DECODER, head_dim=8), MASKED),
    "gemma2": Family(from_config("Gemma2", **DECODER, head_dim=8), MASKED),
    "phi": Family(from_config("Phi", **DECODER), MASKED),
    "gpt2": Family(from_config("GPT2", n_embd=32, n_layer=2, n_head=4, vocab_size=99, use_cache=False), MASKED),
    "gpt_neox": Family(from_config("GPTNeoX", **TEXT, use_cache=False), MASKED),
    "bloom": Family(from_config("Bloom", hidden_size=32, n_layer=2, n_head=4, vocab_size=99, use_cache=False), MASKED),
    "mixtral": Family(from_config("Mixtral", **DECODER, num_local_experts=4), MASKED),
    "bert": Family(from_config("Bert", **TEXT), MASKED),
    "roberta": Family(from_config("Roberta", **TEXT), IDS),
    "distilbert": Family(from_config("DistilBert", dim=32, hidden_dim=48, n_layers=2, n_heads=4, vocab_size=99), IDS),
    "t5": Family(
        from_config("T5", d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, vocab_size=99, use_cache=False),
        IDS | TARGETS,
        PAIRS,
    ),
    "bart": Family(from_config("Bart", **SEQ2SEQ), IDS | TARGETS, PAIRS),
    "resnet": Family(
        from_config("ResNet", embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1, 1, 1, 1]), PIXELS, PICTURES
    ),
    "convnext": Family(from_config("ConvNext", hidden_sizes=[8, 16, 16, 32], depths=[1, 1, 1, 1]), PIXELS, PICTURES),
    "mobilenet_v2": Family(from_config("MobileNetV2", depth_multiplier=0.25, tf_padding=False), PIXELS, PICTURES),
    "vit": Family(from_config("ViT", **TEXT, image_size=32, patch_size=8), SQUARE, BATCHES),
    "swin": Family(
        from_config("Swin", image_size=32, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4),
        SQUARE,
        BATCHES,
    ),
    "whisper": Family(
        from_config("Whisper", **SEQ2SEQ, num_mel_bins=8, max_source_positions=10),
        {"input_features": ((B, 8, 20), torch.float32), "decoder_input_ids": ((B, S), torch.int64)},
    ),
    "wav2vec2": Family(
        from_config(
            "Wav2Vec2",
            **TEXT,
            conv_dim=[8, 8],
            conv_stride=[5, 2],
            conv_kernel=[10, 3],
            num_conv_pos_embeddings=4,
            num_conv_pos_embedding_groups=2,
            apply_spec_augment=False,
            layerdrop=0.0,
        ),
        {"input_values": ((B, S), torch.float32)},
        ({"B": 1, "S": 100}, {"B": 3, "S": 57}, {"B": 2, "S": 211}),
    ),
    "lstm": Family(lambda: nn.LSTM(16, 8, num_layers=2, bidirectional=True, batch_first=True), {"input": SEQUENCE}),
    "gru": Family(lambda: nn.GRU(16, 8), {"input": SEQUENCE}),
    "transformer": Family(
        lambda: nn.Transformer(16, 2, 1, 1, 24, batch_first=True),
        {"src": SEQUENCE, "tgt": ((B, Dim("T"), 16), torch.float32)},
        PAIRS,
    ),
}
