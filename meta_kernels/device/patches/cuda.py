"""What `torch.cuda` says and does during a trace, in place of a driver."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from meta_kernels.compat import generators, sites
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.limits import BLOCK_SHARED_MEMORY
from meta_kernels.core.spec import as_device
from meta_kernels.core.target import Target, ambient_target
from meta_kernels.device.state.frames import is_called_by
from meta_kernels.device.threads import active, on_device


def _properties(gpu: Target) -> SimpleNamespace:
    """Libraries tune themselves by these. Those that a `Target` lacks are an A100's."""
    return SimpleNamespace(
        name=gpu.name,
        major=gpu.capability[0],
        minor=gpu.capability[1],
        total_memory=gpu.memory,
        multi_processor_count=gpu.processors,
        max_threads_per_multi_processor=gpu.threads_per_processor,
        max_threads_per_block=1024,
        shared_memory_per_block=BLOCK_SHARED_MEMORY,
        shared_memory_per_block_optin=gpu.shared_memory,
        regs_per_multiprocessor=65_536,
        warp_size=32,
        memory_clock_rate=1_593_000,
        memory_bus_width=5120,
        is_integrated=0,
        is_multi_gpu_board=0,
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
    return on_device(lambda *args, **kwargs: value)


def _generator(original: Any, device: Any = "cpu") -> Any:
    place = as_device(device)
    return generators.stand_in(place) if place.type == "cuda" else original("cpu")


def _asks_target(answer: Callable[[Target], Any]) -> Callable[..., Any]:
    return on_device(lambda *args, **kwargs: answer(ambient_target()))


def _takes_bfloat16(session: Any, original: Any, including_emulation: bool = True) -> bool:
    return including_emulation or ambient_target().capability >= (8, 0)


def changes() -> list[Change]:
    answers = {
        **dict.fromkeys(("synchronize", "set_device")),
        "current_device": 0,
        "is_current_stream_capturing": False,
    }
    return [
        *[Patch(torch.cuda, name, _gives(answer)) for name, answer in answers.items()],
        Patch(torch.cuda, "get_device_capability", _asks_target(lambda gpu: gpu.capability)),
        Patch(torch.cuda, "get_device_name", _asks_target(lambda gpu: gpu.name)),
        Patch(torch.cuda, "get_device_properties", _asks_target(_properties)),
        Patch(torch.cuda, "is_bf16_supported", on_device(_takes_bfloat16)),
        Patch(*sites.START_CUDA, _gives(None)),
        Patch(torch.cuda.amp.common, "amp_definitely_not_available", _gives(False)),
        *[Patch(torch.cuda, name, built_by(Idle)) for name in ("Event", "device")],
        Patch(torch, "Generator", built_by(_generator)),
        Patch(torch.cuda, "is_available", partial(_at_least, True)),
        Patch(torch.cuda, "device_count", partial(_at_least, 1)),
    ]


def built_by(make: Callable[..., Any]) -> Callable[[type], type]:
    """A class that is the original for `isinstance`, and that a tracing thread builds by `make(original, ...)`."""

    def replace(original: type) -> type:
        class Lookalike(type):
            def __call__(cls, *args: Any, **kwargs: Any) -> Any:
                return original(*args, **kwargs) if active() is None else make(original, *args, **kwargs)

            def __instancecheck__(cls, instance: Any) -> bool:
                return isinstance(instance, original)

            def __getattr__(cls, name: str) -> Any:
                return getattr(original, name)

        return Lookalike(original.__name__, (), {})

    return replace


def _at_least(one: int, original: Callable[[], int]) -> Callable[[], int]:
    """User's code sees a GPU once one is named or the trace holds a CUDA tensor. torch would go on to the driver."""

    def patched() -> int:
        session = active()
        if session is None or not (session.uses_cuda or ambient_target().is_named) or is_called_by("torch"):
            return original()
        return original() or one

    return patched
