"""Answers for ops that have no rule of their own."""

from __future__ import annotations

from typing import Any


def answer_for(operator: Any) -> tuple[str, Any] | None:
    return None
