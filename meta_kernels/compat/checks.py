"""torch's `_check` family."""

from __future__ import annotations

import traceback


def is_raised_by_users_check(error: BaseException) -> bool:
    """Whether it comes from a `torch._check` that stands outside torch."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_check = False
    while frames and frames[-1].f_globals.get("__name__") == "torch":
        is_check |= frames.pop().f_code.co_name.startswith("_check")
    return is_check and bool(frames) and not str(frames[-1].f_globals.get("__name__")).startswith("torch.")
