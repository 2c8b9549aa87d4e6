"""Streams and events. No work is ever pending, but each stream has its own pools of memory."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import cuda as compat
from meta_kernels.compat.patching import Patch
from meta_kernels.device.cuda.answers import answers, built_by, gpu
from meta_kernels.device.session import Session
from meta_kernels.device.threads import THREAD, active, lookalike, on_device
from meta_kernels.tensors.tensor import CURRENT_GPU

_POOLED = 32  # streams of one priority on a GPU, which are handed out in turn
_TICK = 0.01  # the milliseconds that each step, and each event, is taken to last
_CUDA = 1  # the number of that kind of device


class Stream:
    """`isinstance` takes it for a `torch.cuda.Stream`."""

    __class__ = torch.cuda.Stream  # type: ignore[assignment]
    device_type = _CUDA

    def __init__(self, device: torch.device, number: int = 0, priority: int = 0) -> None:
        self.device, self.device_index, self.priority = device, device.index, priority
        self.stream_id = self.cuda_stream = self.native_handle = number
        self._outer: list[tuple[int, Any]] = []

    def __eq__(self, other: object) -> bool:
        return type(other) is Stream and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device_index, self.stream_id))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"

    def __enter__(self) -> Stream:
        if session := active():
            self._outer.append((CURRENT_GPU.index, THREAD.lane.streams))
            set_stream(session, self)
        return self

    def __exit__(self, *exception: Any) -> None:
        if (session := active()) and self._outer:
            CURRENT_GPU.index, streams = self._outer.pop()
            make_current(session, streams)

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, stream: Any) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Any = None) -> Any:
        (event := event or Event()).record(self)
        return event

    def is_capturing(self) -> bool:
        session = active()
        return bool(session and session.driver.capture and self.stream_id)

    def query(self) -> bool:
        if self.is_capturing():
            self.synchronize()
        return True

    def synchronize(self) -> None:
        if session := active():
            session.driver.wait(is_explicit=True)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


class Event:
    """`isinstance` takes it for a `torch.cuda.Event`."""

    __class__ = torch.cuda.Event  # type: ignore[assignment]

    def __init__(self, enable_timing: bool = False, *args: Any, **options: Any) -> None:
        self._is_timed, self.cuda_event, self.event_id = enable_timing, 0, 0
        self.device: torch.device | None = None
        self._time: float | None = None
        self._capture: Any = None  # the graph in which it was recorded, with the work that it stands for

    def record(self, stream: Any = None) -> None:
        if session := active():
            stream, driver = stream or current_stream(session), session.driver
            if self.device not in (None, stream.device):
                raise RuntimeError(
                    f"Event device {self.device} does not match recording stream's device {stream.device}."
                )
            driver.ticks += 1
            self.device, self.cuda_event = stream.device, driver.ticks
            self._time = (len(session.log.run.steps) + driver.ticks) * _TICK
            self._capture = driver.capture and (driver.capture, driver.capture.work_before(stream))

    def wait(self, stream: Any = None) -> None:
        if (session := active()) and self._capture and self._capture[0] is session.driver.capture:
            session.driver.capture.join(stream or current_stream(session), self._capture[1])

    def query(self) -> bool:
        if (session := active()) and self._capture and self._capture[0] is session.driver.capture:
            self.synchronize()
        return True

    def synchronize(self) -> None:
        if (session := active()) and self._time is not None:
            session.driver.wait(is_explicit=True)

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if (start := self._time) is None or (end := end_event._time) is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if session := active():
            session.estimates.note_made_up("the time between two events", "the time between two events is made up")
        return end - start


def patches() -> list[Patch]:
    common: dict[str, Any] = {"current_stream": current_stream, "set_stream": set_stream}
    own: dict[str, Any] = {
        "default_stream": lambda session, device=None: Stream(gpu(session, device)),
        "get_stream_from_external": _external,
    }
    return [
        *answers(torch.cuda, common | own),
        *answers(torch.accelerator, common),
        Patch(
            *compat.SET_STREAM_BY_ID,
            on_device(lambda session, _, **ids: set_stream(session, new_stream(session, **ids))),
        ),
        built_by(torch.cuda.Stream, new_stream),
        built_by(torch.cuda.ExternalStream, _external),
        built_by(torch.cuda.Event, lambda session, *args, **options: Event(*args, **options)),
        Patch(torch, "Stream", lookalike(_any_stream, lambda value: type(value) is Stream)),
        Patch(torch, "Event", lookalike(_any_event, lambda value: type(value) is Event)),
        Patch(torch.Tensor, "record_stream", on_device(_record_stream)),
    ]


def new_stream(session: Session, device: Any = None, priority: int = 0, **ids: int) -> Stream:
    if "stream_id" in ids:
        return Stream(gpu(session, ids["device_index"]), ids["stream_id"])
    session.driver.streams += 1
    priority = max(min(priority, 0), -3)
    return Stream(gpu(session, device), 1 + session.driver.streams % _POOLED - priority * _POOLED, priority)


def _external(session: Session, stream_ptr: int, device: Any = None) -> Stream:
    return Stream(gpu(session, device), stream_ptr)


def _is_cuda(session: Session, device: Any) -> bool:
    return session.driver.is_visible if device is None else torch.device(device).type == "cuda"


def _any_stream(session: Session, original: Any, *args: Any, **options: Any) -> Any:
    if len(args) < 2 and _is_cuda(session, args[0] if args else options.get("device")):
        return new_stream(session, *args, **options)
    return original(*args, **options)


def _any_event(session: Session, original: Any, device: Any = None, **options: Any) -> Any:
    return Event(**options) if _is_cuda(session, device) else original(device, **options)


def _record_stream(session: Session, original: Any, x: torch.Tensor, stream: Any) -> None:
    """That stream has no work left when the tensor is freed, so the free is not put off."""
    if type(stream) is not Stream or not x.is_cuda:
        raise (NotImplementedError if type(stream) is Stream else TypeError)(
            "record_stream takes a CUDA tensor and a stream"
        )


def current_stream(session: Session, device: Any = None) -> Stream:
    place = gpu(session, device)
    key = (THREAD.lane.streams or {}).get(place)
    return getattr(key, "stream", key) or Stream(place)


def set_stream(session: Session, stream: Any) -> None:
    if stream is not None:
        CURRENT_GPU.index = stream.device.index
        capture, key = session.driver.capture, stream if stream.stream_id else None
        make_current(
            session, (THREAD.lane.streams or {}) | {stream.device: capture.key_for(stream) if capture else key}
        )


def make_current(session: Session, streams: Any) -> None:
    THREAD.lane.streams = streams
    session.note_streams(streams)
