"""What `--quantize`, `--lora` and `--freeze` do to a model."""

from __future__ import annotations

import argparse
import importlib.util
import re
from functools import partial
from typing import Any

import torch
from torch import nn

from meta_kernels.cli.formulas import reading
from meta_kernels.cli.quantized import Linear4bit, Linear8bit, QuantizedLinear
from meta_kernels.cli.specs import parse_dtype
from meta_kernels.cli.status import UsageError
from meta_kernels.core.errors import UnsupportedOp


def adapt(model: Any, options: argparse.Namespace) -> None:
    if not isinstance(model, nn.Module):
        if options.quantize or options.lora or options.freeze:
            raise UsageError(f"--quantize, --lora and --freeze need a module, and {options.target} gives none")
        return
    if settings := _quantization(model, options.quantize):
        if options.shard not in (None, "ddp"):
            raise UnsupportedOp("quantized weights cannot be counted with this --shard; ddp can")
        if options.train and not options.lora:
            raise UsageError("quantized weights cannot be trained: give --lora, or --quantize none")
        _quantize(model, settings)
    if options.lora:
        with reading("--lora", options.lora):
            _add_adapters(model, options.lora, has_autocast=bool(options.autocast))
    for path in options.freeze:
        if path not in (modules := dict(model.named_modules())):
            raise UsageError(f"--freeze: the model has no module {path}")
        modules[path].requires_grad_(False)


def _quantization(model: nn.Module, flag: str | None) -> dict[str, Any] | None:
    """In the fields of transformers' `BitsAndBytesConfig`."""
    if flag:
        return None if flag == "none" else {f"load_in_{flag}": True, "bnb_4bit_compute_dtype": "float16"}
    config: Any = getattr(model, "config", None)
    configs = [config, config.get_text_config()] if hasattr(config, "get_text_config") else []
    settings = next(filter(None, [getattr(each, "quantization_config", None) for each in configs]), None)
    if settings is None:
        return None
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    has_bits = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    if not has_bits or settings.get("llm_int8_has_fp16_weight"):
        raise UnsupportedOp(
            f"the config's quantization ({settings.get('quant_method', 'unnamed')}) cannot be counted; "
            "--quantize 4bit, 8bit or none counts the model in another form"
        )
    return dict(settings)


def _quantize(model: Any, settings: dict[str, Any]) -> None:
    make: Any = Linear8bit
    if settings.get("load_in_4bit"):
        dtype = parse_dtype(str(settings.get("bnb_4bit_compute_dtype") or "float32"))
        make = partial(Linear4bit, is_nested=bool(settings.get("bnb_4bit_use_double_quant")), dtype=dtype)
    skipped = _skipped(model, settings.get("llm_int8_skip_modules"))
    for path, layer in _linear_layers(model).items():
        if not any(re.match(each, path) or path.endswith(each) for each in skipped):
            sizes = layer.weight.shape[::-1] if isinstance(layer, nn.Linear) else layer.weight.shape
            model.set_submodule(path, make(*sizes, layer.bias))


def _skipped(model: Any, named: list[str] | None) -> list[str]:
    """As transformers chooses them: the head, tied weights and the last layer, and what it keeps in float32."""
    if not hasattr(model, "get_output_embeddings"):
        return []
    if named is None:
        ties, last = getattr(model, "all_tied_weights_keys", {}), list(dict(model.named_parameters()))[-1]
        named = [name.removesuffix(".weight") for name in (*ties, *ties.values(), last)]
        named += [path for path, module in model.named_modules() if module is model.get_output_embeddings()]
    return [*named, *(getattr(model, "_keep_in_fp32_modules", None) or ())]


def _linear_layers(model: nn.Module) -> dict[str, Any]:
    """Other subclasses may use their weights in ways of their own. `Conv1D` is a transposed layer of transformers."""
    return {
        path: module
        for path, module in model.named_modules()
        if path and (type(module) is nn.Linear or type(module).__name__ == "Conv1D")
    }


def _add_adapters(model: nn.Module, text: str, *, has_autocast: bool) -> None:
    rank, _, targets = text.partition(":")
    if not rank.isdecimal() or not int(rank):
        raise ValueError("write a rank, and perhaps the layers: 16, or 16:q_proj,v_proj")
    if importlib.util.find_spec("peft") is None:
        raise ValueError("it needs the peft package, which is not installed")
    peft = importlib.import_module("peft")
    config = peft.LoraConfig(r=int(rank), target_modules=targets.split(",") if targets else "all-linear")
    peft.get_peft_model(model, config)  # it changes the model in place
    for layer in model.modules() if has_autocast else ():
        if isinstance(getattr(layer, "base_layer", None), QuantizedLinear):  # as in peft's layers for bitsandbytes
            layer.cast_input_dtype_enabled = False  # type: ignore[assignment]


def quantized_bits(model: nn.Module) -> int | None:
    return next((4 if type(x) is Linear4bit else 8 for x in model.modules() if isinstance(x, QuantizedLinear)), None)


def weights_dtype(model: nn.Module) -> torch.dtype | None:
    return next((x.dtype for x in model.parameters() if x.is_floating_point()), None)
