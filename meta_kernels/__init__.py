"""What any PyTorch op or model returns, or that it would fail, for symbolic sizes, with no data and no GPU."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meta_kernels.core.errors import ShapeError, UnsupportedOp
    from meta_kernels.core.registry import rule
    from meta_kernels.core.spec import SubclassSpec, TensorSpec
    from meta_kernels.core.target import Target, target
    from meta_kernels.device.gpu import virtual_gpu
    from meta_kernels.dispatch import has_rule, infer
    from meta_kernels.exporting.entry import dynamic_shapes
    from meta_kernels.graphs.entry import propagate
    from meta_kernels.report.report import Report
    from meta_kernels.tracing.entry import trace
    from meta_kernels.tracing.values.plans import typical_values
    from symbolic import Undecided

__all__ = [
    "Report",
    "ShapeError",
    "SubclassSpec",
    "Target",
    "TensorSpec",
    "Undecided",
    "UnsupportedOp",
    "dynamic_shapes",
    "has_rule",
    "infer",
    "propagate",
    "rule",
    "target",
    "trace",
    "typical_values",
    "virtual_gpu",
]

# Names load on first use, so that the pytest plugin and `meta-kernels --help` do not import torch.
_HOMES = {
    "Report": "meta_kernels.report.report",
    "ShapeError": "meta_kernels.core.errors",
    "Target": "meta_kernels.core.target",
    "SubclassSpec": "meta_kernels.core.spec",
    "TensorSpec": "meta_kernels.core.spec",
    "Undecided": "symbolic",
    "UnsupportedOp": "meta_kernels.core.errors",
    "dynamic_shapes": "meta_kernels.exporting.entry",
    "has_rule": "meta_kernels.dispatch",
    "infer": "meta_kernels.dispatch",
    "propagate": "meta_kernels.graphs.entry",
    "rule": "meta_kernels.dispatch",
    "target": "meta_kernels.core.target",
    "trace": "meta_kernels.tracing.entry",
    "virtual_gpu": "meta_kernels.device.gpu",
    "typical_values": "meta_kernels.tracing.values.plans",
}
_SUBMODULES = ("authoring", "decompositions", "distributed", "fake", "foreach", "testing")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return _imported(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(_imported(_HOMES[name]), name)
    return value


def _imported(module: str) -> ModuleType:
    from meta_kernels.compat.releases import blaming_untested

    with blaming_untested():
        return importlib.import_module(module)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
