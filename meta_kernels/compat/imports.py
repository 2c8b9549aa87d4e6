"""Steps in when the program first imports a heavy part of torch. They take seconds, and most traces need none."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from meta_kernels.compat.patching import Rollback

_HEAVY = ("torch._dynamo", "torch.distributed.tensor", "torch.distributed.fsdp")
_PATCHED_ON_IMPORT = (*_HEAVY, "triton")


def has_heavy_parts() -> bool:
    return not sys.modules.keys().isdisjoint(_HEAVY)


def dynamo_stance() -> tuple[Any, str]:
    """The site that decides whether compiled functions are compiled. This imports Dynamo."""
    return importlib.import_module("torch._dynamo.eval_frame").DynamoStance, "stance"


def around_heavy_imports(wrap: Callable[[Callable[[], None]], None], rollback: Rollback) -> None:
    """`wrap` gets a function that runs the import."""
    finder: Any = _Finder(wrap)
    rollback.add(lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None)
    sys.meta_path.insert(0, finder)


class _Finder:
    def __init__(self, wrap: Callable[[Callable[[], None]], None]) -> None:
        self._wrap = wrap

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PATCHED_ON_IMPORT else None
        if spec is not None:
            loader: Any = spec.loader
            run = loader.exec_module
            loader.exec_module = lambda module: self._wrap(partial(run, module))
        return spec


def dynamo_tables() -> list[Any]:
    """Cached functions that list torch's and `math`'s functions by identity, as they are at the first call."""
    rules, variables = sys.modules["torch._dynamo.trace_rules"], sys.modules["torch._dynamo.variables.torch"]
    return [
        rules.get_torch_obj_rule_map,
        rules.get_tensor_method,
        variables.tracing_state_functions,
        variables.get_overridable_functions,
        variables.TorchInGraphFunctionVariable._get_handlers,
    ]
