"""Names the module that is running, and the parameters and buffers that it holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import ref

from torch.nn import Module

from meta_kernels.compat import sites
from meta_kernels.report.modules import under_caller
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import flat


class ModulePaths:
    def __init__(self, on_tensor: Callable[[str, Any], None]) -> None:
        self.on_tensor = on_tensor  # it is told of each parameter and buffer
        self.current = ""
        self.depth = 0
        self.tensor_names: dict[int, str] = {}
        self.calls: dict[str, tuple[str, Any]] = {}  # by path: the class, and the result of its first call
        self.on_new_tree: Callable[[Module], None] | None = None
        self._paths: dict[int, tuple[ref[Module], str, str | None]] = {}  # each with its parent's
        self._owners: dict[int, ref[Module]] = {}  # of the named tensors, whose ids go to others when they are freed
        self._failed: tuple[int, type, str] | None = None

    def path(self, module: Module) -> str:
        """A module outside every tree seen so far is named for its class."""
        named = self._paths.get(id(module))
        if named is None or named[0]() is not module:  # one that was built and dropped leaves its id to another
            self.name_tree(module, ".".join(filter(None, (self.current, type(module).__name__))))
            if self.on_new_tree:
                self.on_new_tree(module)
            named = self._paths[id(module)]
        return named[1] if named[2] is self.current else under_caller(named[1], self.current)

    def note_result(self, module: Module, result: Any) -> None:
        if self.current not in self.calls:
            self.calls[self.current] = type(module).__name__, specs_in(result)

    def replay_calls(self, calls: list[tuple[Module, int]], results: dict[int, Any]) -> list[str]:
        """The paths of the running module and of those that it would call, each given with its caller's number."""
        paths = [self.current]
        for module, caller in calls[1:]:
            self.current = paths[caller]
            paths.append(self.path(module))
        self.current = paths[0]
        for number, specs in results.items():
            if paths[number] not in self.calls:
                self.calls[paths[number]] = type(calls[number][0]).__name__, specs
        return paths

    def name_tree(self, root: Module, prefix: str) -> list[Module]:
        """Returns the modules that had no name yet."""
        paths, names, owners, found = self._paths, self.tensor_names, self._owners, []
        pending: list[tuple[Module, str, str | None]] = [(root, prefix, None)]
        while pending:
            module, path, parent = pending.pop()
            if id(module) in paths and paths[id(module)][0]() is module:
                continue
            paths[id(module)] = (held := ref(module), path, parent)
            found.append(module)
            stem = f"{path}." if path else ""
            parameters, buffers, children = sites.members_of(module)
            for tensors in (parameters, buffers) if parameters or buffers else ():
                for name, tensor in tensors.items():
                    if tensor is not None:
                        if (owner := owners.get(id(tensor))) is None or owner() is None:  # or else it is tied
                            names[id(tensor)], owners[id(tensor)] = stem + name, held
                        self.on_tensor(names[id(tensor)], tensor)
            for name, child in reversed(children.items()) if children else ():
                if child is not None:
                    pending.append((child, stem + name, path))
        return found

    def note_failure(self, error: BaseException) -> None:
        """The error itself is not kept: the program may catch it, and its frames hold tensors."""
        inner = self.path_of(error)
        if inner is None or not inner.startswith(self.current):  # an earlier error may have had the same id
            self._failed = (id(error), type(error), self.current)

    def path_of(self, error: BaseException) -> str | None:
        """The innermost module that an exception passed through."""
        return self._failed[2] if self._failed and self._failed[:2] == (id(error), type(error)) else None


def specs_in(result: Any) -> Any:
    if type(result) is SpecTensor:
        return result.spec
    members = result.values() if isinstance(result, dict) else flat(result)
    specs = tuple([x.spec for x in members if type(x) is SpecTensor])
    return specs[0] if len(specs) == 1 else specs or None
