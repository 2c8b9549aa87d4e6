"""The trace that this thread is running, for hooks that torch calls from anywhere."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meta_kernels.tracing.tracer import Tracer

ACTIVE: ContextVar[Tracer | None] = ContextVar("tracer", default=None)

Replacement = Callable[[Any], Any]  # from the original attribute, or None, to what stands in its place
Patch = tuple[Any, str, Replacement]  # with the attribute's owner and name


def while_tracing(replacement: Callable[..., Any]) -> Replacement:
    """`replacement` gets the tracer and the original before the call's own arguments."""

    def replace(original: Callable[..., Any]) -> Callable[..., Any]:
        def patched(*args: Any, **kwargs: Any) -> Any:
            tracer = ACTIVE.get()
            return original(*args, **kwargs) if tracer is None else replacement(tracer, original, *args, **kwargs)

        return patched

    return replace
