"""The installed release of torch."""

from __future__ import annotations

import torch

KNOWN_INTERNALS = ((2, 13), (2, 14))  # of FakeTensor and the ShapeEnv


def installed() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))


def require_known_internals() -> None:
    if installed() not in KNOWN_INTERNALS:
        known = " and ".join(f"{major}.{minor}" for major, minor in KNOWN_INTERNALS)
        raise RuntimeError(
            f"meta_kernels.fake relies on the internals of torch {known}, "
            f"but this is torch {torch.__version__}; infer, propagate and trace do not need them"
        )
