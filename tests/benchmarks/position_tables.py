"""`verify` on transformers' text models with a small position table, held against eager on both sides of its end.

Usage: python -m tests.benchmarks.position_tables [FAMILY ...]
A family counts if its configuration can be shrunk by the usual names, and then runs in eager on token ids alone.
"""

import collections
import contextlib
import logging
import sys
import warnings

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from meta_kernels import TensorSpec
from meta_kernels.testing import verify
from symbolic import Dim, evaluate

TABLE, BATCH, VOCABULARY, MAX_PARAMETERS = 16, 2, 64, 2_000_000
LENGTHS = range(TABLE - 3, TABLE + 4)  # some tables keep their first rows for padding, and some have spare rows
SMALL = {
    "max_position_embeddings n_positions max_seq_len max_target_positions": TABLE,
    "hidden_size d_model n_embd dim embedding_size emb_dim word_embed_proj_dim embed_dim pooler_hidden_size": 32,
    "intermediate_size ffn_dim d_ff n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size": 32,
    "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers": 1,
    "num_attention_heads num_key_value_heads n_head n_heads num_heads": 2,
    "encoder_attention_heads decoder_attention_heads": 2,
    "head_dim": 16,
    "rotary_dim": 8,
    "vocab_size": VOCABULARY,
}


def small_model(family):
    config = transformers.AutoConfig.for_model(family)
    if config.sub_configs or not hasattr(config, "max_position_embeddings"):
        return None
    for names, size in SMALL.items():
        for name in set(names.split()) & set(vars(config)):
            with contextlib.suppress(Exception):
                setattr(config, name, size)
    for name, value in list(vars(config).items()):
        if name.endswith("token_id") and type(value) is int and value > 3:
            setattr(config, name, 1)
        elif name in ("layer_types", "mlp_layer_types", "attention_layers") and value:
            setattr(config, name, value[:1])
    with torch.device("meta"):
        if transformers.AutoModel.from_config(config).num_parameters() > MAX_PARAMETERS:
            return None
    return transformers.AutoModel.from_config(config).eval().requires_grad_(False)


def runs(model, length):
    try:
        model(torch.randint(4, VOCABULARY, (BATCH, length)))
    except Exception:
        return False
    return True


def judge(family):
    """How the verdict stands to eager, and why. None if the family does not count."""
    try:
        model = small_model(family)
    except Exception:
        return None
    if model is None or not runs(model, LENGTHS[0]):
        return None
    truth = {length: runs(model, length) for length in LENGTHS}
    verdict = verify(lambda ids: model(ids)[0], TensorSpec((BATCH, Dim("S", min=LENGTHS[0])), torch.int64))
    if verdict.status == "unknown":
        return "unknown", verdict.reason
    if verdict.status == "refuted" and runs(model, verdict.counterexample["S"]):
        return "wrong", f"refuted at {verdict.counterexample}: {verdict.reason}"
    said = {length: evaluate(verdict.works_if, {"S": length}) for length in LENGTHS}
    if said != truth:
        kind = "wrong" if any(said[length] > truth[length] for length in LENGTHS) else "unknown"
        return kind, f"works if {verdict.works_if}, and eager at {[n for n in LENGTHS if truth[n]]}"
    return f"agrees, {verdict.status}", verdict.works_if


def main(families):
    counts = collections.Counter()
    for family in families or {**MODEL_FOR_MASKED_LM_MAPPING_NAMES, **MODEL_FOR_CAUSAL_LM_MAPPING_NAMES}:
        if found := judge(family):
            counts[found[0]] += 1
            print(f"{family}: {found[0]}: {' '.join(str(found[1]).split())[:240]}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    main(sys.argv[1:])
