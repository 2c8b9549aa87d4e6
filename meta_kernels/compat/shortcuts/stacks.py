"""A node's stack trace, formatted once for all the nodes that have the same."""

from __future__ import annotations

import operator
import sys
import traceback
from typing import Any

from torch.fx.proxy import TracerBase

from meta_kernels.compat.patching import Patch
from meta_kernels.compat.shortcuts.trial import changes_nothing


def _create_node(theirs: Any) -> Any:
    """For a node's stack trace, torch reads the source line of every frame, and then keeps a few."""

    def create_node(tracer: Any, *args: Any, **kwargs: Any) -> Any:
        if not (tracer.record_stack_traces and tracer._record_forward_stack_traces_only):
            return theirs(tracer, *args, **kwargs)
        tracer.record_stack_traces = False
        try:
            node = theirs(tracer, *args, **kwargs)
        finally:
            tracer.record_stack_traces = True
        if not node.stack_trace and (text := _stack_trace(tracer)):
            node.stack_trace = text
        return node

    return create_node


def _stack_trace(tracer: Any) -> str:
    is_shown, texts, codes = vars(tracer).setdefault("_meta_kernels_frames", ({}, {}, []))
    frame: Any = sys._getframe(2)
    places = []
    while frame is not None:
        code = frame.f_code
        if (shown := is_shown.get(id(code))) is None:
            summary = traceback.FrameSummary(code.co_filename, None, code.co_name, line="")
            shown = is_shown[id(code)] = bool(tracer._filter_traceback_frames([summary]))
            codes.append(code)
        if shown:
            places.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    if (text := texts.get(key := tuple(places))) is None:
        stack = traceback.StackSummary.from_list([traceback.FrameSummary(*place) for place in reversed(places)])
        text = texts[key] = "".join(stack.format()).strip()
    return text  # type: ignore[no-any-return]


def self_test() -> bool:
    def forward(tracer: Any, n: Any) -> Any:  # torch keeps the frames that have this name
        tracer.record_stack_traces = tracer._record_forward_stack_traces_only = True
        return [(tracer.create_node("call_function", operator.neg, (1,), {}).stack_trace or "")[-200:] for _ in "ab"]

    return changes_nothing(CHANGES, forward)


CHANGES = [Patch(TracerBase, "create_node", _create_node)]
