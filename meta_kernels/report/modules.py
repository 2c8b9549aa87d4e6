"""The tree of modules that a report's steps ran in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from meta_kernels.report.rows import FAILED, Row
from meta_kernels.report.values import specs_in
from symbolic import Size

_NOT_OPS = frozenset({"input", "parameter", "constant", "placeholder", "get_attr"})


@dataclass(eq=False)
class Module:
    """Its counts include those of its submodules."""

    path: str
    parent: Module | None
    members: list[Module | int] = field(default_factory=list)  # submodules and step numbers, as they first ran
    ops: int = 0
    parameters: Size = 0
    result: Any = None  # the last tensors of its first call
    latest: int | None = None  # how many ops had made tensors when `result` was made

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def lineage(self) -> Iterator[Module]:
        module: Module | None = self
        while module is not None:
            yield module
            module = module.parent

    def descendants(self) -> Iterator[Module]:
        """Itself first, and each module before its submodules."""
        pending = [self]
        while pending:
            yield (module := pending.pop())
            pending += [member for member in reversed(module.members) if isinstance(member, Module)]


def module_tree(steps: Sequence[Row]) -> Module:
    modules = {"": Module("", None)}
    made = 0
    for number, step in enumerate(steps):
        home = _module_at(_path(step), modules)
        home.members.append(number)
        if step.origin.op == "parameter":
            count = math.prod(step.result.shape)
            for module in home.lineage():
                module.parameters += count
        elif step.origin.op not in _NOT_OPS:
            has_tensors = step.result is FAILED or bool(specs_in(step.result))
            made += has_tensors
            for module in home.lineage():
                module.ops += 1
                # Later calls and the backward pass come after a gap.
                if has_tensors and (module.latest in (None, made - 1) or step.result is FAILED):
                    module.result, module.latest = step.result, made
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
