"""The installed release of torch."""

from __future__ import annotations

import torch

TESTED = ((2, 13), (2, 14), (2, 15), (2, 16))


def installed() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))


def untested() -> str | None:
    """What an answer has to assume, unless the tests run on this release."""
    if installed() in TESTED:
        return None
    first, last = ("{}.{}".format(*release) for release in (TESTED[0], TESTED[-1]))
    return f"torch {torch.__version__} is untested, and is taken to behave as {first} to {last} do"
