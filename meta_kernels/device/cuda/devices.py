"""Which GPUs there are, which is the current one, and their generators."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

from meta_kernels.compat import cuda as compat
from meta_kernels.compat import generators
from meta_kernels.compat.patching import Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.kernel_limits import BLOCK_SHARED_MEMORY
from meta_kernels.core.target import ambient_target
from meta_kernels.device.cuda.answers import answers, gpu, if_visible, nothing
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active, lookalike, on_device
from meta_kernels.program.interpreter import for_real
from meta_kernels.tensors.tensor import CURRENT_GPU, revealed, shown

_ARCHITECTURES = ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120")  # of torch's CUDA 13 build
_L2_MIB = {(7, 5): 4, (8, 0): 40, (8, 6): 6, (8, 9): 96, (9, 0): 50, (10, 0): 126, (12, 0): 96}
_LEGACY = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


def patches() -> list[Patch]:
    cuda, accelerator = torch.cuda, torch.accelerator
    return [
        *answers(
            cuda,
            {
                "current_device": _current,
                "set_device": _set_device,
                "get_device_properties": _properties,
                "get_arch_list": lambda session: list(_ARCHITECTURES),
                "can_device_access_peer": lambda session, a, b: gpu(session, a) is not gpu(session, b),
                "is_bf16_supported": _takes_bfloat16,
                "is_initialized": lambda session: session.driver.has_started() and not session.driver.is_in_bad_fork,
                "init": lambda session: nothing(gpu(session)),
                "manual_seed_all": lambda session, seed: session.driver.seed_all(int(seed)),
                "ipc_collect": nothing,
                "synchronize": _synchronize,
                "get_sync_debug_mode": lambda session: session.driver.sync_debug_mode,
                "set_sync_debug_mode": _set_sync_debug_mode,
            },
        ),
        *answers(
            accelerator,
            {
                "current_device_index current_device_idx": _current,
                "set_device_index set_device_idx": _set_device,
                "synchronize": _synchronize,
            },
        ),
        *[Patch(*site, on_device(lambda session, _, index: _exchange(session, index))) for site in compat.exchanges()],
        Patch(*compat.START, on_device(lambda session, _: nothing(gpu(session)))),
        Patch(*compat.DEFER, on_device(lambda session, _, work, **options: _quietly(session, work))),
        Patch(*compat.SLEEP, on_device(nothing)),
        Patch(cuda, "is_available", if_visible(lambda session: True)),
        Patch(cuda, "device_count", if_visible(_count)),
        Patch(accelerator, "current_accelerator", if_visible(lambda session: torch.device("cuda"))),
        Patch(*compat.ACCELERATOR, if_visible(lambda session: torch.device("cuda"))),
        Patch(torch, "get_device_module", on_device(_device_module)),
        Patch(cuda.amp.common, "amp_definitely_not_available", on_device(lambda *_: False)),
        Patch(cuda, "default_generators", _DefaultGenerators),
        Patch(torch, "Generator", _generator_class),
        *[Patch(cuda, f"{name}Tensor", _legacy_type(f"{name}Tensor")) for name in _LEGACY.split()],
        *answers(cuda.nvtx, {"range_push": _push_range, "range_pop": _pop_range, "range_start": lambda *_: 0}),
        *answers(cuda.nvtx, {"range_end mark": nothing}),
        *answers(cuda.profiler, {"start stop": nothing}),
        *answers(cuda, {"cudart": lambda session: _Runtime(), "check_error": nothing}),
    ]


def _device_module(session: Session, original: Any, device: Any = None) -> Any:
    """torch would remember its answer for None."""
    return torch.cuda if device is None and session.driver.is_visible else original(device or "cpu")


def _count(session: Session) -> int:
    return session.driver.count or session.driver.named


def _current(session: Session) -> int:
    return gpu(session).index if session.driver.is_visible else CURRENT_GPU.index


def _set_device(session: Session, device: Any) -> None:
    if type(device) is not int and not isinstance(device, torch.cuda.device) and torch.device(device).index is None:
        gpu(session, device)
        raise ValueError(f"Expected a torch.device with a specified index or an integer, but got: {device}")
    CURRENT_GPU.index = gpu(session, device).index


def _exchange(session: Session, index: int) -> int:
    if index < 0:
        return -1
    before, CURRENT_GPU.index = CURRENT_GPU.index, session.driver.use(index).index
    return before


def _quietly(session: Session, work: Callable[[], None]) -> None:
    """What torch puts off until CUDA starts, such as seeding, does not start it."""
    if session.driver.is_visible and not session.driver.is_in_bad_fork:
        work()


def _synchronize(session: Session, device: Any = None) -> None:
    gpu(session, device)
    session.driver.wait(is_explicit=True)


def _set_sync_debug_mode(session: Session, debug_mode: int | str) -> None:
    names = ("default", "warn", "error")
    if debug_mode not in (*names, 0, 1, 2):
        raise RuntimeError(f"debug_mode must be one of {', '.join(names)}, or 0, 1 or 2, but got {debug_mode!r}")
    session.driver.sync_debug_mode = names.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    session.follow_calls()


def _takes_bfloat16(session: Session, including_emulation: bool = True) -> bool:
    return including_emulation or ambient_target().capability >= (8, 0)


def _properties(session: Session, device: Any = None) -> SimpleNamespace:
    """Libraries tune themselves by these. The clocks and the bus are an A100's."""
    card = ambient_target()
    index = CURRENT_GPU.index if device is None else revealed(shown(device)).index
    if index is None or index >= (session.driver.count or index + 1):
        raise (ValueError if index is None else AssertionError)(f"Invalid device id: {device}")
    return SimpleNamespace(
        name=card.name,
        gcnArchName=card.name,
        major=card.capability[0],
        minor=card.capability[1],
        total_memory=card.memory,
        multi_processor_count=card.processors,
        max_threads_per_multi_processor=card.threads_per_processor,
        max_threads_per_block=1024,
        shared_memory_per_block=BLOCK_SHARED_MEMORY,
        shared_memory_per_block_optin=card.shared_memory,
        shared_memory_per_multiprocessor=card.shared_memory + 1024,
        L2_cache_size=_L2_MIB[max(known for known in _L2_MIB if known <= card.capability)] << 20,
        regs_per_multiprocessor=65_536,
        warp_size=32,
        clock_rate=1_410_000,
        memory_clock_rate=1_593_000,
        memory_bus_width=5120,
        is_integrated=0,
        is_multi_gpu_board=0,
        pci_bus_id=index,
        pci_device_id=0,
        pci_domain_id=0,
        uuid=uuid.UUID(int=index),
    )


def _generator(session: Session, original: Any, device: Any = "cpu") -> Any:
    place = revealed(shown(device))
    if place.type == "cuda":
        return generators.stand_in(session.driver.use(place.index))
    return _HostGenerator()


def _generator_class(original: type) -> type:
    kind: type = lookalike(_generator)(original)
    kind.__module__ = "torch"  # where pickle finds it
    return kind


class _HostGenerator(torch.Generator):
    """Its state may have become a spec tensor, whose memory C++ would read."""

    def set_state(self, new_state: torch.Tensor) -> Any:
        if new_state.is_cuda:
            raise TypeError("RNG state must be a torch.ByteTensor")
        return super().set_state(session.real(new_state) if (session := active()) else new_state)

    def __reduce__(self) -> Any:
        with for_real():  # in a trace, a tensor would be unpickled without its values
            return _HostGenerator, (), bytes(self.get_state().tolist())

    def __setstate__(self, state: Any) -> None:
        with for_real():
            super().set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


class _DefaultGenerators:
    def __init__(self, original: tuple[torch.Generator, ...]) -> None:
        self._original = original

    def __len__(self) -> int:
        return _count(session) if (session := active()) else len(self._original)

    def __getitem__(self, index: int) -> torch.Generator:
        return session.driver.generator(index) if (session := active()) else self._original[index]

    def __iter__(self) -> Iterator[torch.Generator]:
        return map(self.__getitem__, range(len(self)))


def _legacy_type(name: str) -> Callable[[Any], Any]:
    """As `torch.cuda.FloatTensor`, whose class C++ knows by its full name."""

    def make(session: Session, original: Any, *args: Any, device: Any = None) -> Any:
        if args and all(isinstance(size, (int, torch.SymInt)) for size in args):
            return torch.empty(args, dtype=original.dtype, device=gpu(session, device))
        return getattr(torch, name)(*args).cuda(device)

    def is_instance(x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x.is_cuda and x.dtype is getattr(torch, name).dtype

    def replace(original: type) -> type:
        kind: type = lookalike(make, is_instance)(original)
        kind.__name__ = f"torch.cuda.{name}"
        return kind

    return replace


def _push_range(session: Session, msg: str) -> int:
    session.driver.ranges += 1
    return session.driver.ranges - 1


def _pop_range(session: Session) -> int:
    session.driver.ranges -= 1
    return session.driver.ranges


class _Runtime:
    """What scripts ask of `torch.cuda.cudart()`: to start a profiler, or to pin memory of their own."""

    def _succeed(self, *args: Any) -> int:
        return 0

    cudaProfilerStart = cudaProfilerStop = cudaHostRegister = cudaHostUnregister = _succeed

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedOp(f"the virtual GPU has no torch.cuda.cudart().{name}")
