"""Records the peaks of real peft and transformers code, for the jobs that the command builds from a config.

Usage: python -m tests.cli.record     under the dry run, as an A100, on torch 2.13
"""

import gc
import json
from pathlib import Path
from unittest import mock

import torch

TABLE = Path(__file__).with_name("recorded.json")
_SIZES = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 8}
_COMMON = {"vocab_size": 8192, "dtype": "bfloat16", "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
CONFIGS = {
    "llama": {"architectures": ["LlamaForCausalLM"], "num_key_value_heads": 2, **_SIZES},
    "gemma2": {"architectures": ["Gemma2ForCausalLM"], "sliding_window": 128, **_SIZES},
    "gpt2": {"architectures": ["GPT2LMHeadModel"], "n_embd": 1024, "n_layer": 2, "n_head": 8},
    "t5": {"architectures": ["T5ForConditionalGeneration"], "num_layers": 2, "decoder_start_token_id": 0},
}
JOBS = {
    "lora": "--train --lora 16 --checkpoint --at B=4,S=512",
    "accumulation": "--train --accumulate 4 --at B=4,S=512",
    "generation": "--generate 300 --at B=64,S=16",
}


def config_of(family):
    return {"model_type": family, **_COMMON, **CONFIGS[family]}


def _train(model, micro_batches):
    ids = torch.zeros(4, 512, dtype=torch.int64, device="cuda")
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad])
    model.train()
    for _ in range(3):
        for _ in range(micro_batches):
            (model(input_ids=ids, labels=ids, use_cache=False).loss / micro_batches).backward()
        optimizer.step()
        optimizer.zero_grad()


def _generate(model):
    """A dry run computes no values, so the loop is told when to stop."""
    ids = torch.zeros(64, 16, dtype=torch.int64, device="cuda")
    with mock.patch.object(model, "_has_unfinished_sequences", side_effect=[True] * 300 + [False]):
        model.eval().generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=300, do_sample=False)


def peak(family, job):
    import peft
    import transformers

    fields = config_of(family)
    config = transformers.AutoConfig.for_model(**fields)
    model = getattr(transformers, fields["architectures"][0])._from_config(config)
    if job == "lora":
        model.gradient_checkpointing_enable({"use_reentrant": False})
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model.cuda()
    with mock.patch.object(torch.Tensor, "all", _unpadded):
        _generate(model) if job == "generation" else _train(model, 4 if job == "accumulation" else 1)
    return torch.cuda.max_memory_allocated()


def _unpadded(x, *args, **options):
    """transformers asks whether a mask is all ones, and whether no sequences are packed."""
    return torch.all(x, *args, **options) if args or options else torch.tensor(True)


if __name__ == "__main__":
    torch.cuda.init()
    TABLE.write_text(json.dumps({name: {job: peak(name, job) for job in JOBS} for name in CONFIGS}, indent=1) + "\n")
