"""A `ShapeError` is not worded as eager's error is, so the traced code must not act on its text."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.device.state.frames import is_users
from meta_kernels.tracing.source.messages import is_only_shown
from meta_kernels.tracing.source.syntax import ancestors, current_node
from meta_kernels.tracing.state.errors import Reclassed, as_ours
from meta_kernels.tracing.tracer import active_tracer


def _guarded(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read(error: Any) -> Any:
        frame, ours = sys._getframe(1), as_ours(error)
        # An error with a report has left a trace inside this one, so the code expects our words.
        is_traced = (
            active_tracer() is not None and is_users(frame.f_code.co_filename) and not getattr(ours, "report", 0)
        )
        if is_traced and not is_only_shown(frame) and not _looks_for_out_of_memory(frame):
            raise UnsupportedOp(f"the code reads the text of an error, and eager's words are not known for: {ours}")
        return original(error)

    return read


def _guarded_arguments(original: Any) -> property:
    return property(_guarded(original.__get__), original.__set__)


def _looks_for_out_of_memory(frame: FrameType) -> bool:
    """As `"out of memory" in str(error)` does, which is false of either wording."""
    node = current_node(frame)
    for _, above in ancestors(node) if node else ():
        match above:
            case ast.Compare(ast.Constant(str(words)), [ast.In() | ast.NotIn()]):
                return "out of memory" in words.lower()
            case ast.Attribute(attr="lower") | ast.Subscript() | ast.Call(args=[]):
                continue
        break
    return False


def _changes() -> list[Change]:
    readers = {"__str__": _guarded, "__repr__": _guarded, "args": _guarded_arguments}
    return [Patch(kind, name, replace) for kind in (ShapeError, Reclassed) for name, replace in readers.items()]


FEATURE = Feature("The text of errors", _changes)
