"""What `torch.cuda` says and does during a trace, in place of a driver."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from meta_kernels.compat import sites
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.target import DEFAULT
from meta_kernels.tracing.state.frames import is_called_by
from meta_kernels.tracing.tracer import ACTIVE, while_tracing

# Libraries tune themselves by these, so they are those of a real card of the assumed capability.
_PROPERTIES = SimpleNamespace(
    name="NVIDIA A100",
    major=DEFAULT.capability[0],
    minor=DEFAULT.capability[1],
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
    return while_tracing(lambda *args, **kwargs: value)


def _generator(original: Any, device: Any = "cpu") -> Any:
    return original("cpu")


def changes() -> list[Change]:
    answers = {
        **dict.fromkeys(("synchronize", "empty_cache", "set_device", "set_stream")),
        **dict.fromkeys(("current_stream", "default_stream"), Idle()),
        "stream": contextlib.nullcontext(),
        "current_device": 0,
        "get_device_capability": DEFAULT.capability,
        "get_device_properties": _PROPERTIES,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
    }
    return [
        *[Patch(torch.cuda, name, _gives(answer)) for name, answer in answers.items()],
        Patch(*sites.START_CUDA, _gives(None)),
        Patch(torch.cuda.amp.common, "amp_definitely_not_available", _gives(False)),
        *[Patch(torch.cuda, name, _built_by(Idle)) for name in ("Stream", "Event", "device")],
        Patch(torch, "Generator", _built_by(_generator)),
        Patch(torch.cuda, "is_available", _is_available),
    ]


def _built_by(make: Callable[..., Any]) -> Callable[[type], type]:
    """A class that is the original for `isinstance`, and that a tracing thread builds by `make(original, ...)`."""

    def replace(original: type) -> type:
        class Lookalike(type):
            def __call__(cls, *args: Any, **kwargs: Any) -> Any:
                return original(*args, **kwargs) if ACTIVE.get() is None else make(original, *args, **kwargs)

            def __instancecheck__(cls, instance: Any) -> bool:
                return isinstance(instance, original)

            def __getattr__(cls, name: str) -> Any:
                return getattr(original, name)

        return Lookalike(original.__name__, (), {})

    return replace


def _is_available(original: Callable[[], bool]) -> Callable[[], bool]:
    """True for the user's code once the trace holds a CUDA tensor. torch itself would go on to call the driver."""

    def patched() -> bool:
        tracer = ACTIVE.get()
        return (tracer is not None and tracer.uses_cuda and not is_called_by("torch")) or original()

    return patched
