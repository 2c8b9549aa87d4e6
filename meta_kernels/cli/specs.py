"""Reads the values of `--input` and `--returns`. A spec may be written as a report prints it."""

from __future__ import annotations

import ast
import re
from typing import Any

import torch

from meta_kernels.cli.formulas import Lookup, parse_size, parse_sizes
from meta_kernels.core.spec import TensorSpec

_NAMED = re.compile(r"\s*(\w+)\s*=(.*)", re.DOTALL)
_SPEC = re.compile(
    r"""(?:torch\.)?(?P<dtype>\w+)\s*\[(?P<shape>[^\[\]]*)\]
    (?:\s*(?:@|on\s)\s*(?P<device>[\w:]+))?
    (?:\s+stride=\[(?P<stride>[^\[\]]*)\])?
    (?:\s+offset=(?P<offset>.+?))?
    (?P<flags>(?:\s+(?:is_conj|is_neg|requires_grad))*)""",
    re.VERBOSE,
)


def split_name(text: str) -> tuple[str | None, str]:
    found = _NAMED.fullmatch(text)
    return (found[1], found[2]) if found else (None, text)


def parse_value(text: str, lookup: Lookup, device: torch.device | str = "cpu") -> Any:
    """A spec, which is on `device` unless it says otherwise; or a Python literal; or a size."""
    text = text.strip()
    if found := _SPEC.fullmatch(text):
        return _spec(found, lookup, device)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if "[" in text or "@" in text or isinstance(vars(torch).get(text), torch.dtype):
            raise ValueError("write a tensor as DTYPE[SIZES]@DEVICE, such as int64[B,S]@cuda or float32[]") from None
    return parse_size(text, lookup)


def _spec(found: re.Match[str], lookup: Lookup, device: torch.device | str) -> TensorSpec:
    dtype = vars(torch).get(found["dtype"])
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{found['dtype']} is not a dtype; use torch's names, such as float32, bfloat16 or int64")
    return TensorSpec(
        parse_sizes(found["shape"], lookup),
        dtype,
        found["device"] or device,
        None if found["stride"] is None else parse_sizes(found["stride"], lookup),
        parse_size(found["offset"] or "0", lookup),
        **dict.fromkeys(found["flags"].split(), True),
    )
