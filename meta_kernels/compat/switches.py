"""Reads and sets the settings of torch that change what an op returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

_C: Any = torch._C


class Switches(NamedTuple):
    default_dtype: torch.dtype
    is_grad_enabled: bool
    threads: int
    math_attention: bool
    flash_attention: bool
    efficient_attention: bool
    cudnn_attention: bool
    attention_order: tuple[int, ...]  # values of `torch.nn.attention.SDPBackend`
    cudnn: bool
    determinism: int  # as `torch.get_deterministic_debug_mode`: 0 is off, 1 warns and 2 refuses


def read() -> tuple[Any, ...]:
    """The fields of `Switches` as they are now. A trace asks before every op, so this goes straight to C++."""
    return (
        _C.get_default_dtype(),
        _C.is_grad_enabled(),
        _C.get_num_threads(),
        _C._get_math_sdp_enabled(),
        _C._get_flash_sdp_enabled(),
        _C._get_mem_efficient_sdp_enabled(),
        _C._get_cudnn_sdp_enabled(),
        tuple(_C._get_sdp_priority_order()),
        _C._get_cudnn_enabled(),
        2 - _C._get_deterministic_algorithms_warn_only() if _C._get_deterministic_algorithms() else 0,
    )


_SETTERS: tuple[Callable[[Any], Any], ...] = (
    torch.set_default_dtype,
    _C._set_grad_enabled,
    torch.set_num_threads,
    _C._set_sdp_use_math,
    _C._set_sdp_use_flash,
    _C._set_sdp_use_mem_efficient,
    _C._set_sdp_use_cudnn,
    _C._set_sdp_priority_order,
    _C._set_cudnn_enabled,
    torch.set_deterministic_debug_mode,
)


@contextmanager
def applied(switches: Switches) -> Iterator[None]:
    """Sets torch up that way for a while. Most switches hold for all threads, so only those that differ are set."""
    with ExitStack() as stack:
        for set_to, now, wanted in zip(_SETTERS, read(), switches, strict=True):
            if now != wanted:
                stack.callback(set_to, now)
                set_to(wanted)
        yield


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _pair(getter: str, setter: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return getattr(_C, getter), getattr(_C, setter)


# The rest of the settings that a program may leave changed, each with its getter and setter.
_OTHERS: tuple[tuple[Any, Any], ...] = (
    (lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()), lambda x: _C.set_anomaly_enabled(*x)),
    *[_pair(f"_get_{name}", f"_set_{name}") for name in ("cudnn_benchmark", "cudnn_deterministic", "mkldnn_enabled")],
    _pair("_get_deterministic_fill_uninitialized_memory", "_set_deterministic_fill_uninitialized_memory"),
    _pair("is_autocast_cache_enabled", "set_autocast_cache_enabled"),
    *[(partial(_C.is_autocast_enabled, kind), partial(_C.set_autocast_enabled, kind)) for kind in ("cpu", "cuda")],
    *[(partial(_C.get_autocast_dtype, kind), partial(_C.set_autocast_dtype, kind)) for kind in ("cpu", "cuda")],
    _attribute(torch.backends.mha, "_is_fastpath_enabled"),
    *[_attribute(torch.backends.cuda.matmul, f"allow_{kind}_reduced_precision_reduction") for kind in ("fp16", "bf16")],
    # torch has old switches for TF32 and new ones. Setting an old one sets new ones, so these come first.
    _pair("_get_float32_matmul_precision", "_set_float32_matmul_precision"),
    _pair("_get_cudnn_allow_tf32", "_set_cudnn_allow_tf32"),
    *[
        (partial(_C._get_fp32_precision_getter, *pair), partial(_C._set_fp32_precision_setter, *pair))
        for pair in map(str.split, ("generic all", "cuda all", "cuda matmul", "cuda conv", "cuda rnn", "mkldnn matmul"))
    ],
)
# Where a thread changes those that hold for the whole process, when it does not go through a property.
SETTERS = (
    *[(_C, name) for name in ("_set_default_dtype", "_set_deterministic_algorithms", "_set_float32_matmul_precision")],
    *[(_C, f"_set_sdp_use_{name}") for name in ("math", "flash", "mem_efficient", "cudnn")],
    *[(_C, name) for name in ("_set_cublas_allow_tf32", "_set_fp32_precision_setter", "_set_cudnn_enabled")],
    *[(torch, name) for name in ("set_anomaly_enabled", "set_num_threads")],
    (torch.backends.ContextProp, "__set__"),
)


def read_all() -> list[Any]:
    return [*read(), *[_or_none(getter) for getter, _ in _OTHERS]]


def restore_all(saved: list[Any]) -> None:
    for at, set_to in enumerate([*_SETTERS, *[setter for _, setter in _OTHERS]] if read_all() != saved else ()):
        if saved[at] not in (None, read_all()[at]):
            (_set_determinism if set_to is torch.set_deterministic_debug_mode else set_to)(saved[at])


def _set_determinism(mode: int) -> None:
    """Unlike the debug mode's setter, this one reaches Inductor's switch too."""
    torch.use_deterministic_algorithms(mode > 0, warn_only=mode == 1)


def _or_none(getter: Callable[[], Any]) -> Any:
    try:
        return getter()
    except RuntimeError:  # an old switch for TF32 refuses to be read once the new ones disagree
        return None
