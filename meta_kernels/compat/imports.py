"""Steps in when the program first imports Dynamo, which takes over a second and which most traces never need."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from meta_kernels.compat.patching import Rollback

_DYNAMO = "torch._dynamo"


def import_dynamo() -> None:
    importlib.import_module(_DYNAMO)


def dynamo_stance() -> tuple[Any, str] | None:
    """The site that decides whether compiled functions are compiled, or None before Dynamo is imported."""
    return (sys.modules[f"{_DYNAMO}.eval_frame"].DynamoStance, "stance") if _DYNAMO in sys.modules else None


def around_dynamo_import(wrap: Callable[[Callable[[], None]], None], rollback: Rollback) -> None:
    """`wrap` gets a function that runs the import."""
    finder: Any = _Finder(wrap)
    rollback.add(lambda: finder in sys.meta_path and sys.meta_path.remove(finder))
    sys.meta_path.insert(0, finder)


class _Finder:
    def __init__(self, wrap: Callable[[Callable[[], None]], None]) -> None:
        self._wrap = wrap

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _DYNAMO else None
        if spec is not None:
            loader: Any = spec.loader
            run = loader.exec_module
            loader.exec_module = lambda module: self._wrap(partial(run, module))
        return spec
