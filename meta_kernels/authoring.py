"""All that the rule of a custom op needs. docs/rules.md shows how."""

from meta_kernels.core.checks import fail, known, require, require_equal, unknown_size, wrap_dim
from meta_kernels.core.devices import any_device, cpu_scalar
from meta_kernels.core.dtypes import result_type
from meta_kernels.core.info import flops, limits, scratch
from meta_kernels.core.iterator import broadcast_shapes
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import at_most, limit, require_capability
from meta_kernels.core.layout import contiguous, preserving, view_of
from meta_kernels.core.spec import storage_span
from meta_kernels.core.target import current_target

__all__ = [
    "KernelCall",
    "any_device",
    "at_most",
    "broadcast_shapes",
    "contiguous",
    "cpu_scalar",
    "current_target",
    "fail",
    "flops",
    "known",
    "limit",
    "limits",
    "preserving",
    "require",
    "require_capability",
    "require_equal",
    "result_type",
    "scratch",
    "storage_span",
    "unknown_size",
    "view_of",
    "wrap_dim",
]
