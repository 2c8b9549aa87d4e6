"""torch's text for a tensor, from values that lie elsewhere."""

from __future__ import annotations

from typing import Any

import torch

_PREFIX = "tensor("


def autograd_suffixes(x: torch.Tensor) -> list[str]:
    if x.grad_fn is not None:
        return [f"grad_fn=<{type(x.grad_fn).__name__}>"]
    return ["requires_grad=True"] if x.requires_grad else []


def text_of(values: torch.Tensor, device: torch.device, suffixes: list[str]) -> str:
    printer: Any = torch._tensor_str
    default = torch.get_default_dtype()
    is_empty = not values.numel()
    implied = [default] if is_empty else [default, default.to_complex(), torch.int64, torch.bool]
    first = [f"device='{device}'"] if device.type != "cpu" else []
    first += [f"size={tuple(values.shape)}"] if is_empty and values.ndim != 1 else []
    first += [f"dtype={values.dtype}"] if values.dtype not in implied else []
    body = printer._tensor_str(values, len(_PREFIX))
    return str(printer._add_suffixes(_PREFIX + body, first + suffixes, len(_PREFIX), force_newline=False))


def test() -> bool:
    return hasattr(torch._tensor_str, "_tensor_str") and hasattr(torch._tensor_str, "_add_suffixes")
