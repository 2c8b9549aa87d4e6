"""`Target`: all that a rule may know beyond its arguments. The GPUs that have names, and the one in force."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib import resources
from typing import Any

import torch

from meta_kernels.compat import releases, switches
from meta_kernels.compat.switches import Switches
from symbolic import oracle

# By compute capability: the bytes of shared memory that a block may ask for, and the threads of a multiprocessor.
_ARCHITECTURES = {
    (7, 5): (65_536, 1024),
    (8, 0): (166_912, 2048),
    (8, 6): (101_376, 1536),
    (9, 0): (232_448, 2048),
    (12, 0): (101_376, 1536),
}


@dataclass(frozen=True)
class Target:
    """An NVIDIA GPU, with torch's switches and release. Schemas come with torch, so the release is the installed one.

    memory: in bytes, as `torch.cuda.get_device_properties` reports it.
    processors: the number of multiprocessors.
    """

    name: str = "GPU"
    capability: tuple[int, int] = (8, 0)
    memory: int = 80 << 30
    processors: int = 108
    switches: Switches = field(default=Switches(*switches.read()), repr=False, kw_only=True)
    is_named: bool = field(default=True, repr=False, kw_only=True)  # false for the default alone
    release: tuple[int, ...] = field(default=releases.installed(), repr=False, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"a target's name must be a string, but got {self.name!r}")
        capability = tuple(self.capability) if isinstance(self.capability, (tuple, list)) else ()
        if tuple(map(type, capability)) != (int, int):
            raise TypeError(f"a compute capability is a pair of ints such as (9, 0), but got {self.capability!r}")
        if capability < min(_ARCHITECTURES):
            raise ValueError(f"torch's CUDA 13 build needs compute capability (7, 5) or later, but got {capability}")
        object.__setattr__(self, "capability", capability)
        for name in ("memory", "processors"):
            count = getattr(self, name)
            if type(count) not in (int, float) or not 1 <= count < 2**63:
                raise ValueError(f"a target's {name} must be a positive number, but got {count!r}")
            object.__setattr__(self, name, int(count))

    @classmethod
    def from_device(cls, device: Any = None) -> Target:
        """A GPU of this machine; by default the current one."""
        found = torch.cuda.get_device_properties(device)
        return cls(found.name, (found.major, found.minor), found.total_memory, found.multi_processor_count)

    @staticmethod
    def local() -> Target:
        """The one that `target` has chosen, or else the GPU that this process uses, or else the default."""
        return local_target()

    @property
    def shared_memory(self) -> int:
        """The most bytes that a block may ask for."""
        return self._architecture[0]

    @property
    def threads_per_processor(self) -> int:
        return self._architecture[1]

    @property
    def _architecture(self) -> tuple[int, int]:
        return _ARCHITECTURES[max(known for known in _ARCHITECTURES if known <= self.capability)]


def _card(row: dict[str, str]) -> Target:
    major, minor = map(int, row["capability"].split("."))
    return Target(row["reported_as"], (major, minor), int(row["memory_mib"]) << 20, int(row["processors"]))


# The first of a capability is the one that `sm_90` and the like mean.
_CARDS = list(
    csv.DictReader(resources.files(__package__).joinpath("gpus.tsv").read_text().splitlines(), delimiter="\t")
)
GPUS = {row["name"]: _card(row) for row in _CARDS}
DEFAULT = replace(GPUS["A100"], name="NVIDIA A100", is_named=False)
SINCE_2_13 = DEFAULT.release >= (2, 13)
SINCE_2_14 = DEFAULT.release >= (2, 14)
SINCE_2_15 = DEFAULT.release >= (2, 15)
SINCE_2_16 = DEFAULT.release >= (2, 16)

_NOT_THE_MODEL = re.compile(r"nvidia|tesla|geforce|rtx|blackwell|server|edition|generation|sxm\d?|hbm\de?|[\s_-]")
_ARCHITECTURE = re.compile(r"(?:sm|compute)(\d+)(\d)[af]?|(\d+)\.(\d)")
CHOSEN: ContextVar[Target | None] = ContextVar("target", default=None)


def find_target(gpu: str | Target) -> Target:
    """Takes `H100`, `h100`, `sm_90`, `9.0`, `A100-40GB`, and the names that `nvidia-smi` prints."""
    if isinstance(gpu, Target):
        return gpu
    if not isinstance(gpu, str):
        raise TypeError(f"a target is a GPU's name, such as 'H100', or a meta_kernels.Target, but got {gpu!r}")
    typed, capability = _model(gpu), named_capability(gpu)
    for model in (typed, typed.replace("pcie", "")):  # most PCIe cards are answered as the SXM one
        for row in _CARDS:
            known, size = GPUS[row["name"]], f"{row['label_gb']}gb"
            stem = _model(row["name"]).removesuffix(size)
            names = _model(row["name"]), _model(known.name), stem + size, stem.replace("pcie", f"{size}pcie")
            if model in names or capability == known.capability:
                return known
    raise ValueError(
        f"no GPU is known as {gpu!r}; the known ones are {', '.join(GPUS)}. "
        "For another, give meta_kernels.Target(name, capability, memory)"
    )


def named_capability(gpu: str) -> tuple[int, ...] | None:
    """For a name such as `sm_89`, which is that of an architecture and not of a card."""
    found = _ARCHITECTURE.fullmatch(_model(gpu))
    return found and tuple(int(part) for part in found.groups() if part)


def _model(name: str) -> str:
    return re.sub(r"(?<=\d)gi?b?$", "gb", _NOT_THE_MODEL.sub("", name.lower()))


def target(gpu: str | Target) -> AbstractContextManager[Target]:
    """Inside it, CUDA answers are that GPU's. It nests, and holds for this thread."""
    return _choosing(find_target(gpu))


@contextmanager
def _choosing(gpu: Target) -> Iterator[Target]:
    token = CHOSEN.set(gpu)
    try:
        yield gpu
    finally:
        CHOSEN.reset(token)


@contextmanager
def restored(earlier: Target) -> Iterator[None]:
    """The GPU and torch's switches as a run had them."""
    with _choosing(earlier), switches.applied(earlier.switches):
        yield


def ambient_target() -> Target:
    """The target as the caller has set it and torch up. Equal ones are mostly one object, so `is` is worth trying."""
    return _with_switches(CHOSEN.get() or DEFAULT, switches.read())


def local_target() -> Target:
    """For code that will run here: with none chosen, the GPU that this process uses."""
    gpu = CHOSEN.get() or (_local_gpu() if torch.cuda.is_initialized() else DEFAULT)
    return _with_switches(gpu, switches.read())


@cache
def _local_gpu() -> Target:
    return Target.from_device()


_last: tuple[Target, tuple[Any, ...], Target] = DEFAULT, (), DEFAULT


def _with_switches(gpu: Target, values: tuple[Any, ...]) -> Target:
    """A target hashes in Python, which the usual call is spared."""
    global _last
    last = _last
    if last[0] is not gpu or last[1] != values:
        last = _last = gpu, values, _interned(gpu, values)
    return last[2]


@lru_cache(256)
def _interned(gpu: Target, values: tuple[Any, ...]) -> Target:
    return replace(gpu, switches=Switches(*values))


def current_target() -> Target:
    """That of the scope whose rule is running."""
    return getattr(oracle.current.get(), "target", None) or ambient_target()


def default_dtype() -> torch.dtype:
    return current_target().switches.default_dtype
