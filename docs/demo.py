"""Exports a small Llama with a dynamic batch size and length, for `make demo`: python docs/demo.py llama.pt2"""

import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    vocab_size=1000,
    hidden_size=64,
    intermediate_size=176,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    use_cache=False,
)
program = torch.export.export(
    LlamaForCausalLM(config).eval(),
    (torch.zeros(2, 16, dtype=torch.int64),),
    dynamic_shapes=({0: torch.export.Dim("batch", min=1), 1: torch.export.Dim("length", min=1, max=2048)},),
)
path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
torch.export.save(program, path)
