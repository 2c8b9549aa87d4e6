"""The tree of modules that a report's steps ran in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from meta_kernels.report.rows import FAILED, Row
from symbolic import Size

_NOT_OPS = frozenset({"input", "parameter", "constant", "gradient", "placeholder", "get_attr"})


@dataclass(eq=False)
class Module:
    """Its counts include those of its submodules."""

    path: str
    parent: Module | None
    members: list[Module | int] = field(default_factory=list)  # submodules and step numbers, as they first ran
    ops: int = 0
    parameters: Size = 0
    kind: str = ""  # the name of its class
    result: Any = None  # of its first call

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def lineage(self) -> Iterator[Module]:
        module: Module | None = self
        while module is not None:
            yield module
            module = module.parent

    @property
    def children(self) -> list[Module]:
        return [member for member in self.members if isinstance(member, Module)]

    @cached_property
    def pattern(self) -> tuple[Any, ...]:
        """Equal for layers that repeat each other."""
        inside = tuple((child.name, child.pattern) for child in self.children)
        return self.kind, self.ops, self.parameters, repr(self.result), inside

    def repeats(self) -> list[list[Module]]:
        """Its submodules, with each run of equal, numbered layers in one list."""
        runs = groupby(self.children, lambda child: child.pattern if child.name.isdecimal() else child.name)
        return [list(run) for _, run in runs]

    def descendants(self) -> Iterator[Module]:
        """Itself first, and each module before its submodules."""
        pending = [self]
        while pending:
            yield (module := pending.pop())
            pending += reversed(module.children)


def module_tree(steps: Sequence[Row], calls: Mapping[str, tuple[str, Any]]) -> Module:
    modules = {"": Module("", None)}
    for number, step in enumerate(steps):
        home = _module_at(_path(step), modules)
        home.members.append(number)
        if step.origin.op == "parameter":
            count = math.prod(step.result.shape)
            for module in home.lineage():
                module.parameters += count
        elif step.origin.op not in _NOT_OPS:
            for module in home.lineage():
                module.ops += 1
                if step.result is FAILED:
                    module.result = FAILED
    for path in modules.keys() & calls.keys():
        module = modules[path]
        module.kind, module.result = calls[path][0], module.result or calls[path][1]
    return modules[""]


def _path(step: Row) -> str:
    """A parameter belongs to the module that holds it, which may not be the one that first read it."""
    holder = step.name.rpartition(".")[0] if step.origin.op == "parameter" else ""
    return holder or step.origin.module or ""


def _module_at(path: str, modules: dict[str, Module]) -> Module:
    missing = []
    while path not in modules:
        missing.append(path)
        path = path.rpartition(".")[0]
    module = modules[path]
    for path in reversed(missing):
        modules[path] = child = Module(path, module)
        module.members.append(child)
        module = child
    return module


def under_caller(path: str, caller: str) -> str:
    """A submodule that several modules share has one path, but each call of it belongs to its caller."""
    is_inside = not caller or path == caller or path.startswith(f"{caller}.")
    return path if is_inside else f"{caller}.{path.rpartition('.')[2]}"
