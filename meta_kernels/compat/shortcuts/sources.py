"""A graph's Python, generated once after a run of export's passes, each of which asks for it."""

from __future__ import annotations

import functools
import sys
from contextvars import ContextVar
from types import CodeType
from typing import Any

from torch.export import _trace, _unlift
from torch.fx import GraphModule, graph_module
from torch.fx.graph import _PyTreeCodeGen

from meta_kernels.compat.patching import Patch

_is_between_passes = ContextVar("is_between_passes", default=False)


class _StaleForward:
    """Each GraphModule has a class of its own, on which `recompile` sets `forward`."""

    def __get__(self, module: Any, owner: Any = None) -> Any:
        if module is None:
            return self
        _generate(module)
        return module.forward


def _generate(module: Any) -> None:
    token = _is_between_passes.set(False)
    try:
        module.recompile()
    finally:
        _is_between_passes.reset(token)


def _recompile(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def recompile(module: Any) -> Any:
        # Saving a module uses what this returns.
        if not _is_between_passes.get() or sys._getframe(1).f_code.co_name.startswith("__reduce"):
            return theirs(module)
        if isinstance(codegen := module._graph._codegen, _PyTreeCodeGen):
            module._in_spec, module._out_spec = codegen.pytree_info.in_spec, codegen.pytree_info.out_spec
        type(module).forward = _StaleForward()
        return None

    return recompile


def _passes(theirs: Any) -> Any:
    """For a function that runs no code of the user's, and returns a module or an artifact that has one."""

    @functools.wraps(theirs)
    def run(*args: Any, **kwargs: Any) -> Any:
        token = _is_between_passes.set(True)
        try:
            result = theirs(*args, **kwargs)
        finally:
            _is_between_passes.reset(token)
        for module in (result if isinstance(result, GraphModule) else result.gm).modules():
            if isinstance(vars(type(module)).get("forward"), _StaleForward):
                _generate(module)
        return result

    return run


@functools.lru_cache(8)
def _compiled(source: str) -> CodeType:
    return compile(source, "<graph>", "exec", dont_inherit=True)


def _in_file(code: CodeType, file: str) -> CodeType:
    constants = tuple(_in_file(item, file) if type(item) is CodeType else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def _exec_with_source(source: str, namespace: dict[str, Any], co_fields: Any = None) -> None:
    """A copy of a module has the same source."""
    exec(_in_file(_compiled(source), graph_module._loader.cache(source, namespace, co_fields)), namespace)


CHANGES = [
    Patch(GraphModule, "recompile", _recompile),
    Patch(_trace, "_produce_aten_artifact", _passes),
    Patch(_unlift, "_unlift_exported_program_lifted_states", _passes),
    Patch(graph_module, "_exec_with_source", lambda _: _exec_with_source),
]
