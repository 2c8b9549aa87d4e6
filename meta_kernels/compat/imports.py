"""Steps in when the program first imports a heavy part of torch. They take seconds, and most traces need none."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Rollback

_HEAVY = ("torch._dynamo", "torch.distributed.tensor", "torch.distributed.fsdp")


def has_heavy_parts() -> bool:
    return not sys.modules.keys().isdisjoint(_HEAVY)


def dynamo_stance() -> tuple[Any, str]:
    """The site that decides whether compiled functions are compiled. This imports Dynamo."""
    return importlib.import_module("torch._dynamo.eval_frame").DynamoStance, "stance"


def around_heavy_imports(wrap: Callable[[Callable[[], None]], None], rollback: Rollback) -> None:
    """`wrap` gets a function that runs the import."""
    _Finder(dict.fromkeys(_HEAVY, wrap)).install(rollback)


class OnImport:
    """Makes the changes of each feature once its module is imported. The features are made on first use."""

    def __init__(self, features: Mapping[str, Callable[[], Feature]]) -> None:
        self._changes = {name: cache(lambda make=make: make().changes()) for name, make in features.items()}

    def __call__(self, rollback: Rollback) -> None:
        waiting = {}
        for name in self._changes:
            if name not in sys.modules:
                waiting[name] = partial(self._apply, name, rollback)
            elif not getattr(getattr(sys.modules[name], "__spec__", None), "_initializing", False):
                self._apply(name, rollback, lambda: None)
        _Finder(waiting).install(rollback)

    def _apply(self, name: str, rollback: Rollback, run: Callable[[], None]) -> None:
        run()
        for change in self._changes[name]() if sys.modules[name] else ():
            change(rollback)


class _Finder:
    def __init__(self, wraps: Mapping[str, Callable[[Callable[[], None]], None]]) -> None:
        self._wraps = wraps

    def install(self, rollback: Rollback) -> None:
        rollback.add(lambda: sys.meta_path.remove(self) if self in sys.meta_path else None)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._wraps else None
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            run = loader.exec_module
            loader.exec_module = lambda module: self._run(name, partial(run, module))
        return spec

    def _run(self, name: str, run: Callable[[], None]) -> None:
        """The program may have kept the spec, to import it later."""
        self._wraps[name](run) if self in sys.meta_path else run()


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
