"""All that the rule of a custom op needs. docs/rules.md shows how."""

from meta_kernels.core.checks import fail, known, require, require_equal, unknown_size, wrap_dim
from meta_kernels.core.dtypes import result_type
from meta_kernels.core.iterator import broadcast_shapes
from meta_kernels.core.layout import contiguous, preserving, view_of
from meta_kernels.core.spec import storage_span
from meta_kernels.core.target import current_target

__all__ = [
    "broadcast_shapes",
    "contiguous",
    "current_target",
    "fail",
    "known",
    "preserving",
    "require",
    "require_equal",
    "result_type",
    "storage_span",
    "unknown_size",
    "view_of",
    "wrap_dim",
]
