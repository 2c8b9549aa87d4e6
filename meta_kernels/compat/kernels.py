"""The higher-order ops through which torch calls generated kernels: flex attention and Triton."""

from __future__ import annotations

import functools
import importlib
import traceback
from typing import Any

import torch

FLEX_ATTENTION, FLEX_ATTENTION_BACKWARD = "flex_attention", "flex_attention_backward"
TRITON_LAUNCH, TRITON_LAUNCH_ON_COPIES = "triton_kernel_wrapper_mutation", "triton_kernel_wrapper_functional"
KERNEL_CALLS = (FLEX_ATTENTION, FLEX_ATTENTION_BACKWARD, TRITON_LAUNCH, TRITON_LAUNCH_ON_COPIES)
Q_INDICES = 7  # their place in a block mask's tuple


def unfused_attention(*args: Any) -> tuple[Any, ...]:
    """Eager's own definition of flex attention, in ordinary ops. It takes the higher-order op's arguments."""
    return _flex().math_attention(*args)  # type: ignore[no-any-return]


def modified_scores(*args: Any) -> Any:
    """Its first half, which backward computes again."""
    return _flex()._math_attention_inner(*args)[1]


def is_under_inductor() -> bool:
    """Whether a caller was wrapped by `torch.compile` for Inductor, the one backend that has a config."""
    frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "compile_wrapper"]
    return any(getattr(frame.f_locals.get("self"), "compiler_config", None) for frame in frames)


def _flex() -> Any:
    return importlib.import_module("torch._higher_order_ops.flex_attention")


@functools.cache
def launch_op() -> Any:
    """Stands for any launch. It has no autograd kernel, as a launch leaves version counters alone."""
    torch.library.define("triton_kernel::launch", "(Tensor(a!)[] tensors) -> ()")
    torch.library.register_fake("triton_kernel::launch", lambda tensors: None)
    return torch.ops.triton_kernel.launch.default
