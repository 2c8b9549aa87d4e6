"""CUDA graphs. A capture records its steps at once, in a pool of its own, and refuses what waits for the GPU."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

import torch

from meta_kernels.compat.patching import Patch
from meta_kernels.core.checks import fail
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.costs.allocator import PrivateStream
from meta_kernels.device.cuda.answers import answers, built_by, nothing
from meta_kernels.device.cuda.streams import Stream, current_stream, new_stream, set_stream
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device, running
from meta_kernels.program.steps import Step, Storage

_pools = itertools.count(1)


class Graph:
    """`isinstance` takes it for a `torch.cuda.CUDAGraph`."""

    __class__ = torch.cuda.CUDAGraph  # type: ignore[assignment]
    instantiate = enable_debug_mode = register_generator_state = nothing

    def __init__(self, pool: Any = None) -> None:
        self._pool = pool
        self._filled: set[Storage] | None = None  # what a replay writes
        self.is_spoilt = False
        # For each stream of the capture, the first being its own: how many kernels of each stream it has waited for.
        self._work: dict[Stream, Counter[Stream]] = {}

    def capture_begin(self, pool: Any = None, *args: Any, **options: Any) -> None:
        session = running()
        if not (stream := current_stream(session)).stream_id:
            fail("CUDA graphs must be captured on a non-default stream")
        if self._filled is not None or session.driver.capture:
            fail("this graph has been captured already, or another is being captured")
        session.follow_calls()
        self._pool, self._filled, session.driver.capture = pool or self._pool or _new_pool(), set(), self
        self._work = {stream: Counter()}
        set_stream(session, stream)

    def capture_end(self) -> None:
        session = running()
        if session.driver.capture is not self:
            fail("capture_end was called without capture_begin")
        session.driver.capture = None
        set_stream(session, current_stream(session))
        if self.is_spoilt:
            self.reset()
            fail("CUDA error: operation failed due to a previous error during capture")
        joined = next(iter(self._work.values()))
        if any(work[stream] > joined[stream] for stream, work in self._work.items()):
            self.reset()
            fail("CUDA error: capturing stream has unjoined work")

    def work_before(self, stream: Stream) -> Counter[Stream] | None:
        return self._work[stream].copy() if stream in self._work else None

    def join(self, stream: Stream, work: Counter[Stream] | None) -> None:
        """The stream waits for an event. One of the capture's brings it into the capture."""
        if work is not None:
            self._work[stream] = self._work.get(stream, Counter()) | work

    def key_for(self, stream: Stream) -> PrivateStream:
        return PrivateStream(stream, self._pool)

    def follow(self, step: Step) -> None:
        """A captured kernel runs only in a replay, on whatever its operands hold by then."""
        made = [x for x in step.results if x.storage.made == x.step]
        for x in (*made, *step.written):
            if x.spec.is_cuda and self._filled is not None:
                x.storage.contents = None
                self._filled.add(x.storage)
                if "empty" not in step.op and (stream := current_stream(running())) in self._work:
                    self._work[stream][stream] += 1

    def replay(self) -> None:
        if self._filled is None:
            fail("Called CUDAGraph::replay without a preceding successful capture")
        for storage in self._filled:
            if storage.freed is None:
                storage.write()

    def reset(self) -> None:
        self._filled, self.is_spoilt = None, False

    def pool(self) -> Any:
        return self._pool

    def __enter__(self) -> None:
        _prepare()
        self.capture_begin()

    def __exit__(self, *exception: Any) -> None:
        self.capture_end()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.cuda.CUDAGraph, name):
            raise AttributeError(name)
        raise UnsupportedOp(f"a graph on the virtual GPU has no {name}")


class _Capture:
    """`torch.cuda.graph`."""

    def __init__(self, cuda_graph: Graph, pool: Any = None, stream: Any = None, *args: Any, **options: Any) -> None:
        driver = running().driver
        driver.capture_stream = driver.capture_stream or new_stream(running())
        self.cuda_graph, self._pool, self.capture_stream = cuda_graph, pool, stream or driver.capture_stream

    def __enter__(self) -> None:
        _prepare()
        self.capture_stream.__enter__()
        self.cuda_graph.capture_begin(self._pool)

    def __exit__(self, kind: Any, *exception: Any) -> None:
        self.cuda_graph.is_spoilt &= kind is None  # the first error says more
        try:
            self.cuda_graph.capture_end()
        finally:
            self.capture_stream.__exit__()


def _prepare() -> None:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def _new_pool(*args: Any) -> tuple[int, int]:
    return 0, next(_pools)


def _capture(session: Session, original: Any, context: Any, /, *args: Any, **kwargs: Any) -> None:
    context.capture = _Capture(*args, **kwargs)


def patches() -> list[Patch]:
    graph = torch.cuda.graph
    found = [
        *answers(torch.cuda, {"graph_pool_handle": _new_pool}),
        *answers(torch.cuda, {"is_current_stream_capturing": lambda session: session.driver.capture is not None}),
        built_by(torch.cuda.CUDAGraph, lambda session, *args, **options: Graph()),
        Patch(graph, "__init__", on_device(_capture)),
        Patch(graph, "__enter__", on_device(lambda session, _, context: context.capture.__enter__())),
        Patch(graph, "__exit__", on_device(lambda session, _, context, *error: context.capture.__exit__(*error))),
    ]
    if kind := getattr(torch.accelerator, "Graph", None):
        found.append(built_by(kind, lambda session, *args, pool=None, **options: Graph(pool)))
    return found
