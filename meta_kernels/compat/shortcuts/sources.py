"""A graph's Python, generated once after a run of export's passes, each of which asks for it."""

from __future__ import annotations

import functools
import sys
from contextvars import ContextVar
from types import CodeType
from typing import Any

from torch.compiler import is_exporting
from torch.export import _trace, _unlift
from torch.fx import Graph, GraphModule, _lazy_graph_module, graph_module
from torch.fx.experimental.proxy_tensor import _ModuleStackTracer
from torch.fx.graph import _PyTreeCodeGen

from meta_kernels.compat.features import expect_parameters
from meta_kernels.compat.patching import Patch
from meta_kernels.compat.shortcuts.trial import changes_nothing

_is_between_passes = ContextVar("is_between_passes", default=False)


class _Stale:
    """Stands for `forward` or `code`, on the class that each GraphModule has to itself, until one of them is read."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: Any = None) -> Any:
        if module is None:
            return self
        _generate(module)
        return getattr(module, self.name)


def _generate(module: Any) -> None:
    token = _is_between_passes.set(False)
    try:
        module.recompile()
    finally:
        _is_between_passes.reset(token)
    if isinstance(vars(type(module)).get("code"), _Stale):
        del type(module).code


def _recompile(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def recompile(module: Any) -> Any:
        # Saving a module uses what this returns.
        if not _is_between_passes.get() or sys._getframe(1).f_code.co_name.startswith("__reduce"):
            return theirs(module)
        if isinstance(codegen := module._graph._codegen, _PyTreeCodeGen):
            module._in_spec, module._out_spec = codegen.pytree_info.in_spec, codegen.pytree_info.out_spec
        type(module).forward, type(module).code = _Stale("forward"), _Stale("code")
        return None

    return recompile


def _deferring(theirs: Any, *args: Any, **kwargs: Any) -> Any:
    """For a function that runs no code of the user's."""
    token = _is_between_passes.set(True)
    try:
        return theirs(*args, **kwargs)
    finally:
        _is_between_passes.reset(token)


def _passes(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def run(*args: Any, **kwargs: Any) -> Any:
        result = _deferring(theirs, *args, **kwargs)
        # An exported program makes a root of its own from an artifact's graph, and keeps only the subgraphs.
        for module in result.modules() if isinstance(result, GraphModule) else list(result.gm.modules())[1:]:
            if isinstance(vars(type(module)).get("code"), _Stale):
                _generate(module)
        return result

    return run


def _traced_module(theirs: Any) -> Any:
    def make(*args: Any, **kwargs: Any) -> Any:
        is_exports = type(sys._getframe(1).f_locals.get("tracer")) is _ModuleStackTracer and is_exporting()
        return _deferring(theirs, *args, **kwargs) if is_exports else theirs(*args, **kwargs)

    return make


@functools.lru_cache(8)
def _compiled(source: str) -> CodeType:
    return compile(source, "<graph>", "exec", dont_inherit=True)


def _in_file(code: CodeType, file: str) -> CodeType:
    constants = tuple(_in_file(item, file) if type(item) is CodeType else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def _exec_with_source(source: str, namespace: dict[str, Any], co_fields: Any = None) -> None:
    """A copy of a module has the same source."""
    exec(_in_file(_compiled(source), graph_module._loader.cache(source, namespace, co_fields)), namespace)


def self_test() -> bool:
    def work(tracer: Any, n: Any) -> Any:
        graph = Graph()
        graph.output(graph.call_function(abs, (graph.placeholder("x"),)))
        module = _deferring(GraphModule, {}, graph)
        return module.forward(-1), module.code, module.forward.__code__.co_filename in graph_module._loader.eval_cache

    expect_parameters(GraphModule.recompile, "self")
    expect_parameters(graph_module._exec_with_source, "src globals co_fields")
    is_artifact = "gm" in _trace.ATenExportArtifact.__dataclass_fields__
    return is_artifact and changes_nothing(CHANGES, work)


CHANGES = [
    Patch(_lazy_graph_module, "_make_graph_module", _traced_module),
    Patch(GraphModule, "recompile", _recompile),
    Patch(_trace, "_produce_aten_artifact", _passes),
    Patch(_unlift, "_unlift_exported_program_lifted_states", _passes),
    Patch(graph_module, "_exec_with_source", lambda _: _exec_with_source),
]
