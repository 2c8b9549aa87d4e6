"""A report as JSON. docs/report.md describes the format; within a version, keys and kinds are only added."""

from __future__ import annotations

import json
import math
from typing import Any

from meta_kernels.core.errors import Origin
from meta_kernels.core.scope import Condition
from meta_kernels.core.spec import SubclassSpec, TensorSpec
from meta_kernels.costs.memory import Memory
from meta_kernels.report.modules import Module
from meta_kernels.report.results import Results
from meta_kernels.report.rows import FAILED
from meta_kernels.report.values import CONSTANTS, dtype_name, error_message, error_type, fields_of
from meta_kernels.report.view import View
from symbolic import Cond, Expr, Size
from symbolic.floats import OpaqueFloat

FORMAT_VERSION = 1
_LARGEST = 20  # tensors at the peak that are listed


def report_json(view: View) -> str:
    report, sizes, value = view.report, view.sizes, _Values()
    return dump(
        {
            "format_version": FORMAT_VERSION,
            "error": _error(report),
            "outputs": None if report.error else value(report.outputs),
            "at": None if sizes is None else {"sizes": dict(sizes), "outputs": value(report.at(sizes))},
            "dims": [{"name": d.name, "min": d.min, "max": d.max, "multiple_of": d.multiple_of} for d in report.dims],
            "unknowns": [
                {"name": u.name, "min": u.low, "max": None if u.limit is None else _size(u.limit), "source": u.origin}
                for u in report.unknowns
            ],
            "requirements": list(map(_condition, report.requirements)),
            "guards": list(map(_condition, report.guards)),
            "limits": list(map(_condition, report.limits)),
            "assumptions": [{"reason": a.reason, "origin": _origin(a.origin)} for a in report.assumptions],
            "files": [{"path": each.path, "action": each.action} for each in report.files],
            "settings": list(view.settings),
            "gpu": report.target.name,
            "memory": view.memory and _memory(view, view.memory, value),
            "flops_notes": list(view.flops_notes),
            "collectives": [
                {"kind": c.kind, "ranks": c.ranks, "bytes": _size(c.nbytes), "origin": _origin(c.origin)}
                for c in report.collectives
            ],
            "modules": [_module(view, module, value) for module in view.modules.descendants()],
            "steps": [
                {"name": s.name, "result": value(s.result), "inputs": s.inputs, "origin": _origin(s.origin)}
                for s in report.steps
            ],
        }
    )


def dump(document: dict[str, Any]) -> str:
    """One line for each key, and for each item of a list: this suits diff and grep, and is quicker than indenting."""

    def member(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f'  "{key}": {member(value)}' for key, value in document.items()) + "\n}"


class _Values:
    def __init__(self) -> None:
        self._tensors: dict[TensorSpec, dict[str, Any]] = {}

    def __call__(self, value: Any) -> dict[str, Any]:
        if isinstance(value, SubclassSpec):
            inner = {name: self(x) for name, x in value.inner.items()}
            own = {"class": value.cls.__name__, "placements": list(map(str, value.placements)), "inner": inner}
            return _tensor(value.outer) | own
        if isinstance(value, TensorSpec):
            return self._tensors.get(value) or self._tensors.setdefault(value, _tensor(value))
        if (fields := fields_of(value)) is not None:
            return {"kind": "dict", "items": {name: self(item) for name, item in fields.items()}}
        if isinstance(value, (list, tuple)):
            return {"kind": "list", "items": list(map(self, value))}
        return _scalar(value)


def _scalar(value: Any) -> dict[str, Any]:
    if isinstance(value, (bool, Cond)):
        return {"kind": "bool", "value": value if isinstance(value, bool) else str(value)}
    if isinstance(value, (int, Expr)):
        return {"kind": "int", "value": _size(value)}
    if isinstance(value, OpaqueFloat):
        return {"kind": "float", "value": None}
    if isinstance(value, float):
        return {"kind": "float", "value": value if math.isfinite(value) else str(value)}  # JSON has no inf or nan
    if value is None or value is FAILED:
        return {"kind": "none" if value is None else "failed"}
    return {"kind": "other", "type": type(value).__name__, "text": str(value) if isinstance(value, CONSTANTS) else None}


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    return {
        "kind": "tensor",
        "dtype": dtype_name(spec.dtype),
        "shape": list(map(_size, spec.shape)),
        "device": str(spec.device),
        "stride": list(map(_size, spec.stride)),
        "storage_offset": _size(spec.storage_offset),
        "flags": [flag for flag in ("is_conj", "is_neg", "requires_grad") if getattr(spec, flag)],
    }


def _size(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)


def _origin(origin: Origin) -> dict[str, Any]:
    return {key: getattr(origin, key) for key in ("op", "node", "module", "file", "line", "code")}


def _condition(recorded: Condition) -> dict[str, Any]:
    return {"condition": str(recorded), "reason": recorded.reason, "origin": _origin(recorded.origin)}


def _error(report: Results) -> dict[str, Any] | None:
    if report.error is None:
        return None
    step = report.failed_step
    return {"type": error_type(report.error), "message": error_message(report.error), "step": step and step.name}


def _module(view: View, module: Module, value: _Values) -> dict[str, Any]:
    forward, backward = view.flops.get(module.path, (0, 0))
    return {
        "path": module.path,
        "class": module.kind or None,
        "ops": module.ops,
        "parameters": _size(module.parameters),
        "flops": {"forward": _size(forward), "backward": _size(backward)} if view.flops else None,
        "result": value(module.result),
    }


def _memory(view: View, memory: Memory, value: _Values) -> dict[str, Any]:
    usage = view.usage
    at = usage and {
        **{name: getattr(usage, name) for name in ("requested", "allocated", "reserved", "by_kind", "phase")},
        "origin": _origin(usage.origin),
        "tensors": [
            {"bytes": x.nbytes, "kind": x.kind, "name": x.name, "module": x.module, "result": value(x.spec)}
            for x in usage.tensors[:_LARGEST]
        ],
    }
    return {
        "device": str(memory.device),
        "peak": _size(memory.peak),
        "notes": list(memory.notes),
        "at": at,
        "capacity": view.capacity,
        "fits": view.fits,
        "needed": view.needed,
        "warnings": list(memory.warnings),
        "largest": view.largest and dict([view.largest]),
    }
