"""More families of transformers, in the manner of `tests.models`."""

from tests.models import (
    BATCHES,
    DECODER,
    IDS,
    MASKED,
    PAIRS,
    PICTURES,
    PIXELS,
    SEQ2SEQ,
    SQUARE,
    TARGETS,
    TEXT,
    Family,
    from_config,
)

VISION = TEXT | {"image_size": 32, "patch_size": 8}
EXPERTS = DECODER | {"moe_intermediate_size": 16, "num_experts_per_tok": 2}

MORE_FAMILIES = {
    **{
        name: Family(from_config(name, **DECODER), MASKED)
        for name in ("Olmo2", "Phi3", "Cohere", "StableLm", "Granite")
    },
    **{name: Family(from_config(name, **TEXT), MASKED) for name in ("Electra", "DebertaV2", "MPNet", "RoFormer")},
    "Albert": Family(from_config("Albert", **TEXT, embedding_size=16), MASKED),
    "ModernBert": Family(from_config("ModernBert", **TEXT, pad_token_id=0), MASKED),
    "Gemma3Text": Family(from_config("Gemma3Text", **DECODER, head_dim=8, sliding_window=4), MASKED),
    "Falcon": Family(from_config("Falcon", **TEXT, use_cache=False), MASKED),
    "OPT": Family(from_config("OPT", **TEXT, ffn_dim=48, use_cache=False), MASKED),
    "GPTJ": Family(from_config("GPTJ", n_embd=32, n_layer=1, n_head=4, rotary_dim=4, use_cache=False), MASKED),
    "Mpt": Family(from_config("Mpt", d_model=32, n_layers=1, n_heads=4, vocab_size=99), MASKED),
    "XLNet": Family(from_config("XLNet", d_model=32, n_layer=1, n_head=4, d_inner=48, vocab_size=99), IDS),
    "FNet": Family(from_config("FNet", **TEXT), IDS),
    "Qwen3Moe": Family(from_config("Qwen3Moe", **EXPERTS, num_experts=4), MASKED),
    "GptOss": Family(from_config("GptOss", **EXPERTS, num_local_experts=4, head_dim=8), MASKED),
    "DeepseekV3": Family(
        from_config(
            "DeepseekV3",
            **EXPERTS | {"num_key_value_heads": 4},
            n_routed_experts=4,
            n_group=2,
            topk_group=1,
            first_k_dense_replace=1,
            kv_lora_rank=8,
            q_lora_rank=8,
        ),
        MASKED,
    ),
    "Marian": Family(from_config("Marian", **SEQ2SEQ), IDS | TARGETS, PAIRS),
    "M2M100": Family(
        from_config("M2M100", **SEQ2SEQ, encoder_layerdrop=0.0, decoder_layerdrop=0.0), IDS | TARGETS, PAIRS
    ),
    "CLIPText": Family(from_config("CLIPText", **TEXT), IDS),
    **{name: Family(from_config(name, **VISION), SQUARE, BATCHES) for name in ("Beit", "SiglipVision")},
    "Dinov2": Family(from_config("Dinov2", **VISION), PIXELS, PICTURES),
    "RegNet": Family(from_config("RegNet", hidden_sizes=[8, 16], depths=[1, 1], groups_width=8), PIXELS, PICTURES),
    "Segformer": Family(from_config("Segformer", hidden_sizes=[8, 8, 10, 16], depths=[1, 1, 1, 1]), PIXELS, PICTURES),
    "PoolFormer": Family(from_config("PoolFormer", hidden_sizes=[8, 8, 8, 8], depths=[1, 1, 1, 1]), PIXELS, PICTURES),
}
