"""Reads the values of `--input` and `--returns`. A spec may be written as a report prints it."""

from __future__ import annotations

import ast
import re
from typing import Any

import torch

from meta_kernels.cli.formulas import Lookup, parse_size, parse_sizes, spelt_out
from meta_kernels.core.spec import TensorSpec, as_device
from meta_kernels.tensors.trees import leaves

SPEC_FORM = "write a tensor as DTYPE[SIZES]@DEVICE, such as int64[B,S]@cuda or float32[]"
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)
_MEMBER = re.compile(r"""\s*(['"]?)(\w+)\1\s*[:=](.*)""", re.DOTALL)
_UNNAMED_SIZE = re.compile(r"(?:^|,)\s*(-1|None|\?|\*)\s*(?:,|$)")
_NAMED = re.compile(r"\s*(\w+)\s*=(.*)", re.DOTALL)
_DOTTED = re.compile(r"\s*([\w.]+)\s*=(.*)", re.DOTALL)
_SPEC = re.compile(
    r"""(?:torch\.)?(?P<dtype>\w+)\s*\[(?P<shape>[^\[\]]*)\]
    (?:\s*(?:@|on\s)\s*(?P<device>[\w:]+))?
    (?:\s+stride=\[(?P<stride>[^\[\]]*)\])?
    (?:\s+offset=(?P<offset>.+?))?
    (?P<flags>(?:\s+(?:is_conj|is_neg|requires_grad))*)""",
    re.VERBOSE,
)
_SHORT_DTYPES = {
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "bf16": "bfloat16",
    "u8": "uint8",
}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def find_dtype(text: str) -> torch.dtype | None:
    name = text.strip().lower().removeprefix("torch.")
    found = vars(torch).get(_SHORT_DTYPES.get(name, name))
    return found if isinstance(found, torch.dtype) else None


def parse_dtype(text: str) -> torch.dtype:
    if (dtype := find_dtype(text)) is None:
        raise ValueError(f"{text} is not a dtype; use names such as float32, bf16 or int64")
    return dtype


def parse_device(text: str) -> torch.device:
    return as_device(text.strip().lower())


def parse_literal(text: str) -> Any:
    """A factory's argument: a Python literal, a dtype, or else the text itself."""
    try:
        return _literal(text)
    except (ValueError, SyntaxError):
        return find_dtype(text) or text


def _literal(text: str) -> Any:
    word = text.strip().lower()
    return _WORDS[word] if word in _WORDS else ast.literal_eval(spelt_out(word) if word[:1].isdigit() else text.strip())


def split_name(text: str, *, is_dotted: bool = False) -> tuple[str | None, str]:
    found = (_DOTTED if is_dotted else _NAMED).fullmatch(text)
    return (found[1], found[2]) if found else (None, text)


def split_items(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return [item for item in items if item.strip()]


def parse_value(text: str, lookup: Lookup, device: torch.device | str = "cpu") -> Any:
    """A spec, which is on `device` unless it says otherwise; a container of specs; a Python literal; or a size."""
    text = text.strip()
    if found := _SPEC.fullmatch(text):
        return _spec(found, lookup, device)
    try:
        return _literal(text)
    except (ValueError, SyntaxError):
        container = _container(text, lookup, device)
    if any(isinstance(leaf, TensorSpec) for leaf in leaves(container)):
        return container
    if "[" in text or "@" in text or isinstance(vars(torch).get(text), torch.dtype):
        raise ValueError(SPEC_FORM)
    try:
        return parse_size(text, lookup)
    except ValueError as error:
        raise ValueError(f"{error}; or {SPEC_FORM}") from None


def _container(text: str, lookup: Lookup, device: torch.device | str) -> Any:
    brackets, items = text[:1] + text[-1:], split_items(text[1:-1])
    if brackets in ("[]", "()") and "[" in text[1:]:
        return (list if brackets == "[]" else tuple)(parse_value(item, lookup, device) for item in items)
    members = [found for found in map(_MEMBER.fullmatch, items) if found]
    if brackets == "{}" and len(members) == len(items):
        return {found[2]: parse_value(found[3], lookup, device) for found in members}
    return None


def _spec(found: re.Match[str], lookup: Lookup, device: torch.device | str) -> TensorSpec:
    if unnamed := _UNNAMED_SIZE.search(found["shape"]):
        problem = "a size cannot be negative" if unnamed[1] == "-1" else f"`{unnamed[1]}` is not a size"
        raise ValueError(f"{problem}; give one that varies a name, such as B")
    return TensorSpec(
        parse_sizes(found["shape"], lookup),
        parse_dtype(found["dtype"]),
        parse_device(found["device"]) if found["device"] else device,
        None if found["stride"] is None else parse_sizes(found["stride"], lookup),
        parse_size(found["offset"] or "0", lookup),
        **dict.fromkeys(found["flags"].split(), True),
    )
