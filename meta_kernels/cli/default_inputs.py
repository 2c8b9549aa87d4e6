"""The `--input`s of a transformers model that was given none."""

from __future__ import annotations

import inspect
from typing import Any

from meta_kernels.cli.status import UsageError

_IMAGE_SIZE = 224  # for a config that names none


def default_inputs(model: Any, *, is_generating: bool) -> list[str]:
    """Tokens and samples of audio are B by S. Images and spectrograms have the sizes that the config gives."""
    name, accepted = model.main_input_name, inspect.signature(model.forward).parameters
    inputs = ["int64[B,S]" if name == "input_ids" else _features(model, name)]
    if name == "input_ids" and "pixel_values" in accepted and not model.can_generate():  # it has a tower for each
        inputs += [_features(model, "pixel_values")] if hasattr(model.config, "vision_config") else []
    if "decoder_input_ids" in accepted and not is_generating:
        inputs.append("decoder_input_ids=int64[B,S]")
    return inputs


def _features(model: Any, name: str) -> str:
    config, sizes = model.config, list[Any]()
    if name == "pixel_values":
        config = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
        side = getattr(config, "image_size", None) or _IMAGE_SIZE
        frames = [config.num_frames] if hasattr(config, "num_frames") else []
        sizes = [*frames, getattr(config, "num_channels", 3), *([side, side] if isinstance(side, int) else side)]
    elif name == "input_values":
        sizes = [config.max_length, config.num_mel_bins] if hasattr(config, "num_mel_bins") else ["S"]
    elif name == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        sizes = [config.num_mel_bins, 2 * config.max_source_positions]  # the convolutions halve the frames
    if not sizes:
        raise UsageError(f"{type(model).__name__} has no default input, so give --input '{name}=float32[SIZES]'")
    return f"{name}={model.dtype}[B,{','.join(map(str, sizes))}]"
