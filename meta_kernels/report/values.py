"""Results and errors as words, for every form of a report."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from meta_kernels.core.errors import ShapeError
from meta_kernels.core.spec import SubclassSpec, TensorSpec, contiguous_strides
from meta_kernels.report.rows import FAILED
from meta_kernels.tensors.trees import holds_specs, leaves
from symbolic import Cond, Expr
from symbolic.floats import OpaqueFloat

CONSTANTS = (type(None), int, float, complex, str, torch.dtype, torch.device, torch.layout, torch.memory_format)
_MAX_SHOWN = 4  # results of one step; a foreach op may have thousands


def fields_of(value: Any) -> dict[str, Any] | None:
    """The members of a dict, dataclass or named tuple, by name."""
    if isinstance(value, dict):
        return {str(key): item for key, item in value.items()}
    if isinstance(value, tuple):
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)  # torch.return_types
        return dict(zip(names, value, strict=False)) if names else None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: item for name, item in vars(value).items() if specs_in(leaves(item))} if holds_specs(value) else None


def named_leaves(tree: Any, path: str = "output") -> list[tuple[str, Any]]:
    """Each leaf with the way to it: `output.logits`, `output[0]`."""
    if isinstance(tree, SubclassSpec):
        return [(path, tree), *[leaf for name, x in tree.inner.items() for leaf in named_leaves(x, f"{path}.{name}")]]
    if fields := fields_of(tree):
        members = [(f".{name}" if name.isidentifier() else f"[{name}]", item) for name, item in fields.items()]
    elif isinstance(tree, (list, tuple)) and tree:
        members = [(f"[{index}]", item) for index, item in enumerate(tree)]
    else:
        return [(path, tree)]
    return [leaf for suffix, item in members for leaf in named_leaves(item, path + suffix)]


def specs_in(result: Any) -> list[TensorSpec]:
    if isinstance(result, (list, tuple)):
        return [spec for item in result for spec in specs_in(item)]
    return [result] if isinstance(result, TensorSpec) else []


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def shape_text(result: Any) -> str:
    """Dtypes and shapes: `float32[B, 8]`, `(float32[B], int64[B])`, `2*S`."""
    if isinstance(result, SubclassSpec):
        return f"{result.cls.__name__}({', '.join([shape_text(result.outer), *map(str, result.placements)])})"
    if isinstance(result, TensorSpec):
        return f"{dtype_name(result.dtype)}[{', '.join(map(str, result.shape))}]"
    if isinstance(result, (list, tuple)):
        more = [f"and {len(result) - _MAX_SHOWN} more"] if len(result) > _MAX_SHOWN else []
        return f"({', '.join([*map(shape_text, result[:_MAX_SHOWN]), *more])})"
    if result is FAILED or isinstance(result, (Expr, Cond, OpaqueFloat, *CONSTANTS)):
        return repr(result)
    return f"<{type(result).__name__}>"


def device_text(result: Any) -> str:
    return ", ".join(dict.fromkeys(str(spec.device) for spec in specs_in(result)))


def layout_text(result: Any) -> str:
    """What sets a result apart from a fresh contiguous tensor."""
    layouts = [_layout(spec) for spec in specs_in(result)[:_MAX_SHOWN]]
    return "; ".join(layout or "contiguous" for layout in layouts) if any(layouts) else ""


def _layout(spec: TensorSpec) -> str:
    words = [] if spec.stride == contiguous_strides(spec.shape) else [f"stride={list(spec.stride)}"]
    words += [] if spec.storage_offset == 0 else [f"offset={spec.storage_offset}"]
    return " ".join(words + [flag for flag in ("is_conj", "is_neg") if getattr(spec, flag)])


def error_type(error: BaseException) -> str:
    return "ShapeError" if isinstance(error, ShapeError) else type(error).__name__


def error_message(error: BaseException) -> str:
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def error_text(error: BaseException) -> str:
    return f"{error_type(error)}: {error_message(error)}"


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor, whatever the user named things."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
