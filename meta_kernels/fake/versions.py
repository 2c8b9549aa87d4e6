"""The releases of torch whose internals this package knows."""

from __future__ import annotations

import re

import torch

KNOWN = ("2.13", "2.14")


def check_torch() -> None:
    release = re.match(r"\d+\.\d+", torch.__version__)
    if release is None or release[0] not in KNOWN:
        raise RuntimeError(
            f"meta_kernels.fake relies on the internals of torch {' and '.join(KNOWN)}, "
            f"but this is torch {torch.__version__}; infer, propagate and trace do not need them"
        )


check_torch()  # before another module reaches for a private name
