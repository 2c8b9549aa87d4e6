"""Keeps Python's cycle collector from walking the whole heap, again and again, while torch traces."""

from __future__ import annotations

import functools
import gc
from typing import Any

from torch._dynamo import convert_frame
from torch.export import _trace
from torch.fx.experimental import proxy_tensor

from meta_kernels.compat.collector import YOUNG_OBJECTS, collect_promoted, promote
from meta_kernels.compat.fake import unseen_by_dynamo
from meta_kernels.compat.patching import Patch, Rollback, SharedChanges, with_rollback


def _collect_seldom(rollback: Rollback) -> None:
    threshold, *older = gc.get_threshold()
    if 0 < threshold < YOUNG_OBJECTS:
        collect_promoted()
        rollback.add(gc.set_threshold, threshold, *older)
        rollback.add(promote)
        gc.set_threshold(YOUNG_OBJECTS, *older)


_seldom = SharedChanges(lambda: [_collect_seldom])


def _tracing(theirs: Any) -> Any:
    """Only for the trace: a training loop needs its cycles, and the tensors in them, freed soon."""

    @functools.wraps(theirs)
    @unseen_by_dynamo
    def trace(*args: Any, **kwargs: Any) -> Any:
        def run(rollback: Rollback) -> Any:
            _seldom.use(rollback)
            return theirs(*args, **kwargs)

        return with_rollback(run)

    return trace


def self_test() -> bool:
    """The wrappers rely on nothing of torch's, but on Python's generations."""
    return len(gc.get_threshold()) == 3


CHANGES = [
    Patch(convert_frame, "_compile", _tracing),
    Patch(_trace, "_export", _tracing),
    Patch(proxy_tensor, "dispatch_trace", _tracing),
]
