"""CUDA streams in a trace. Nothing waits on one, but each has its own pools of memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.program.marks import Mark
from meta_kernels.tracing.patches.cuda import Idle, built_by
from meta_kernels.tracing.tracer import ACTIVE, Tracer, while_tracing


class Stream(Idle):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._outer: list[Any] = []

    def __enter__(self) -> Stream:
        if tracer := ACTIVE.get():
            self._outer.append(tracer.stream)
            _switch(tracer, self)
        return self

    def __exit__(self, *exception: Any) -> None:
        if (tracer := ACTIVE.get()) and self._outer:
            _switch(tracer, self._outer.pop())


_DEFAULT = Stream()


def changes() -> list[Change]:
    return [
        Patch(torch.cuda, "Stream", built_by(Stream)),
        Patch(torch.cuda, "stream", while_tracing(_using)),
        Patch(
            torch.cuda, "set_stream", while_tracing(lambda tracer, _, stream: _switch(tracer, stream or tracer.stream))
        ),
        Patch(torch.cuda, "current_stream", while_tracing(lambda tracer, *_, **__: tracer.stream or _DEFAULT)),
        Patch(torch.cuda, "default_stream", while_tracing(lambda *_, **__: _DEFAULT)),
    ]


@contextlib.contextmanager
def _using(tracer: Tracer, original: Any, stream: Any) -> Iterator[None]:
    outer = tracer.stream
    _switch(tracer, stream or outer)
    try:
        yield
    finally:
        _switch(tracer, outer)


def _switch(tracer: Tracer, stream: Any) -> None:
    tracer.stream = None if stream is _DEFAULT else stream
    is_in_backward = dispatcher.running_backward_node() is not None
    tracer.log.run.mark(Mark.STREAM, (tracer.stream, dispatcher.next_autograd_node(), is_in_backward))
