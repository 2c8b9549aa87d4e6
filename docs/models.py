"""The model of the README and of `make demo`."""

from transformers import LlamaConfig, LlamaForCausalLM


def llama(layers: int = 16) -> LlamaForCausalLM:
    """With 16 layers it has the sizes of Llama 3.2 1B."""
    sizes = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    return LlamaForCausalLM(LlamaConfig(**sizes, **heads, max_position_embeddings=131072, tie_word_embeddings=True))
