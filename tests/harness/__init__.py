"""Holds rules against real eager PyTorch. docs/rules.md shows how to use it."""

from tests.harness.calls import (
    Call,
    T,
    bf16,
    boolean,
    c64,
    c128,
    call,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
)
from tests.harness.checks import matches_eager

__all__ = [
    "Call",
    "T",
    "bf16",
    "boolean",
    "c64",
    "c128",
    "call",
    "f16",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "matches_eager",
    "u8",
]
