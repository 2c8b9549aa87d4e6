"""What `torch.cuda` says and does during a trace, in place of a driver."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from meta_kernels.core.devices import CAPABILITY
from meta_kernels.tracing.active import ACTIVE
from meta_kernels.tracing.frames import is_called_by

# Libraries tune themselves by these, so they are those of a real card of the assumed capability.
_PROPERTIES = SimpleNamespace(
    name="NVIDIA A100",
    major=CAPABILITY[0],
    minor=CAPABILITY[1],
    total_memory=80 << 30,
    multi_processor_count=108,
    warp_size=32,
    memory_clock_rate=1_593_000,
    memory_bus_width=5120,
    is_integrated=0,
)


class Idle:
    """A stream, event or device guard with no work to wait for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Idle:
        return self

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    __exit__ = wait = wait_event = wait_stream = record = synchronize = _nothing

    def record_event(self, event: Any = None) -> Idle:
        return Idle()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: Any) -> float:
        return 0.0


def _gives(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _generator(original: Any, device: Any = "cpu") -> Any:
    return original("cpu")


FUNCTIONS: list[tuple[Any, str, Callable[..., Any]]] = [
    *[
        (torch.cuda, name, _gives(None))
        for name in ("synchronize", "empty_cache", "set_device", "set_stream", "_lazy_init")
    ],
    *[(torch.cuda, name, _gives(Idle())) for name in ("current_stream", "default_stream")],
    (torch.cuda, "stream", _gives(contextlib.nullcontext())),
    (torch.cuda, "current_device", _gives(0)),
    (torch.cuda, "get_device_capability", _gives(CAPABILITY)),
    (torch.cuda, "get_device_properties", _gives(_PROPERTIES)),
    (torch.cuda, "is_bf16_supported", _gives(True)),
    (torch.cuda, "is_current_stream_capturing", _gives(False)),
    (torch.cuda.amp.common, "amp_definitely_not_available", _gives(False)),
]
CLASSES: list[tuple[Any, str, Callable[..., Any]]] = [
    *[(torch.cuda, name, Idle) for name in ("Stream", "Event", "device")],
    (torch, "Generator", _generator),
]


def stand_in_class(make: Callable[..., Any]) -> Callable[[type], type]:
    """A class that is the original for `isinstance`, and that a tracing thread builds by `make(original, ...)`."""

    def replace(original: type) -> type:
        class StandIn(type):
            def __call__(cls, *args: Any, **kwargs: Any) -> Any:
                return original(*args, **kwargs) if ACTIVE.get() is None else make(original, *args, **kwargs)

            def __instancecheck__(cls, instance: Any) -> bool:
                return isinstance(instance, original)

            def __getattr__(cls, name: str) -> Any:
                return getattr(original, name)

        return StandIn(original.__name__, (), {})

    return replace


def is_available(original: Callable[[], bool]) -> Callable[[], bool]:
    """True for the user's code once the trace holds a CUDA tensor. torch itself would go on to call the driver."""

    def patched() -> bool:
        tracer = ACTIVE.get()
        return (tracer is not None and tracer.uses_cuda and not is_called_by("torch")) or original()

    return patched
