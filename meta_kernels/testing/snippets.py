"""Python source that makes a call again in eager."""

from __future__ import annotations

import dataclasses
import inspect
import keyword
from typing import Any

import torch

from meta_kernels.core.spec import CPU, TensorSpec, as_device, contiguous_strides
from meta_kernels.testing.failures import Failure
from meta_kernels.testing.subject import Subject
from meta_kernels.tracing.values.replay import Data


def reproduction(subject: Subject, failure: Failure) -> list[str]:
    """It names the function, or calls a module `model`. Tensors hold zeros, unless the failure needs data."""
    inputs, kwargs = subject.inputs_at(failure.point)
    fn, device, data = subject.fn, kwargs.pop("device", None), failure.data
    callee = getattr(fn, "__name__", "model")
    callee = f"model.{callee}" if inspect.ismethod(fn) else callee if callee.isidentifier() else "fn"
    names = _parameter_names(fn, len(inputs), {callee, "torch", *kwargs})
    lines = [f"{name} = {source(value, data)}" for name, value in (*zip(names, inputs, strict=True), *kwargs.items())]
    if isinstance(fn, torch.export.ExportedProgram):
        callee = "program.module()"
    elif device is not None and callee.startswith("model"):
        lines.append(f'model.to("{as_device(device)}")')
    if failure.python_seed is not None:
        lines.append(f"random.seed({failure.python_seed})")
    return [*lines, f"{callee}({', '.join([*names, *[f'{name}={name}' for name in kwargs]])})"]


def source(value: Any, data: Data | None = None) -> str:
    if isinstance(value, torch.Tensor):
        value = TensorSpec.from_tensor(value)
    if isinstance(value, TensorSpec):
        return _tensor(value, data)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {source(item, data)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        items = ", ".join(source(item, data) for item in value)
        if hasattr(value, "_fields"):
            return f"{type(value).__name__}({items})"
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [f"{field.name}={source(getattr(value, field.name), data)}" for field in dataclasses.fields(value)]
        return f"{type(value).__name__}({', '.join(fields)})"
    return f'"{value}"' if isinstance(value, torch.device) else repr(value)


def _tensor(x: TensorSpec, data: Data | None) -> str:
    fill = "" if data is None else ".{}{}".format(*data.method_for(x.dtype))
    options = "" if x.dtype is torch.float32 else f", dtype={x.dtype}"
    options += "" if x.device is CPU else f', device="{x.device}"'
    if x.stride == contiguous_strides(x.shape) and x.storage_offset == 0:
        text = f"torch.zeros({', '.join(map(str, x.shape)) or '()'}{options}){fill}"
    else:
        reach = x.storage_offset + 1 + sum(max(n - 1, 0) * step for n, step in zip(x.shape, x.stride, strict=True))
        offset = f", {x.storage_offset}" if x.storage_offset != 0 else ""
        text = f"torch.zeros({reach}{options}){fill}.as_strided({x.shape}, {x.stride}{offset})"
    return text + ".conj()" * x.is_conj + "._neg_view()" * x.is_neg + ".requires_grad_()" * x.requires_grad


def _parameter_names(fn: Any, count: int, taken: set[str]) -> list[str]:
    try:
        parameters = list(inspect.signature(getattr(fn, "forward", fn)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    if len(names) < count or any(name in taken or keyword.iskeyword(name) for name in names):
        return [f"arg{at}" for at in range(count)]
    return names
