"""The installed release of torch."""

from __future__ import annotations

import torch


def installed() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))
