"""Spares Dynamo its second trace for Python floats, where the outcome is known beforehand.

With `dynamic=True` each float is an input. After AOTAutograd's whole trace, torch lists those that no op took as an
operand, and starts again only to put their values into Dynamo's graph. That can be done the first time.
"""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch._dynamo.backends import common, debugging
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.symbolic_convert import TensorifyState
from torch.utils._sympy.symbol import SymT, symbol_is_type

from meta_kernels.compat.fake import float_operands
from meta_kernels.compat.features import expect_parameters
from meta_kernels.compat.patching import Patch

_tensorify = importlib.import_module("torch.fx.passes._tensorify_python_scalars")


def _runs_aot_autograd(backend: Any) -> bool:
    """A backend of the user's may not, and must then see the floats as inputs."""
    backend = getattr(backend, "_torchdynamo_orig_backend", None)
    if type(backend) is torch._TorchCompileWrapper:
        backend = backend.compiler_fn
    return type(backend) in (torch._TorchCompileInductorWrapper, common.AotAutograd) or backend is debugging.aot_eager


def _may_keep(user: Any) -> bool:
    """Whether a node could hand a float to an op that Dynamo has not seen run, as a custom backward does."""
    return getattr(user.target, "__module__", None) not in ("torch.nn.functional", "_operator")


def _specialize_early(theirs: Any) -> Any:
    def remove_specialized(output: Any) -> None:
        env = output.shape_env
        if _runs_aot_autograd(output.compiler_fn) and _tensorify._is_tensorify_enabled():
            values = [node.meta.get("example_value") for node in output.graph.nodes if any(map(_may_keep, node.users))]
            used = {s for x in values if type(x) is torch.SymFloat for s in x.node.expr.free_symbols}
            for symbol in env.backed_var_to_val.keys() - used - float_operands.get(env, set()):
                if symbol_is_type(symbol, SymT.FLOAT):
                    TensorifyState.specialize(str(symbol))
        theirs(output)

    return remove_specialized


def self_test() -> bool:
    """torch must still list the floats that no op took, and then fix them by name in the method that is patched."""
    expect_parameters(OutputGraph.remove_tensorify_specialized_graphargs, "self")
    expect_parameters(TensorifyState.specialize, "index")
    expect_parameters(_tensorify._is_tensorify_enabled, "")
    lists = {"specialize", "backed_var_to_val"} <= set(_tensorify._tensorify_impl.__code__.co_names)
    fixes = "should_specialize" in OutputGraph.remove_tensorify_specialized_graphargs.__code__.co_names
    return lists and fixes and hasattr(OutputGraph, "shape_env") and not _runs_aot_autograd(None)


CHANGES = [Patch(OutputGraph, "remove_tensorify_specialized_graphargs", _specialize_early)]
