"""Names the module that is running, and the parameters and buffers that it holds."""

from __future__ import annotations

from torch.nn import Module

from meta_kernels.compat import sites


class ModulePaths:
    def __init__(self) -> None:
        self.current = ""
        self.depth = 0
        self.tensor_names: dict[int, str] = {}
        self._paths: dict[int, tuple[Module, str]] = {}  # holding the module keeps its id its own
        self._failed: tuple[BaseException, str] | None = None

    def path(self, module: Module) -> str:
        """A module outside every tree seen so far is named for its class."""
        if id(module) not in self._paths:
            self.name_tree(module, ".".join(filter(None, (self.current, type(module).__name__))))
        return self._paths[id(module)][1]

    def name_tree(self, root: Module, prefix: str) -> None:
        pending = [(root, prefix)]
        while pending:
            module, path = pending.pop()
            if id(module) not in self._paths:
                self._paths[id(module)] = (module, path)
                stem = f"{path}." if path else ""
                for tensors in (sites.parameters_of(module), sites.buffers_of(module)):
                    for name, tensor in tensors.items():
                        if tensor is not None:
                            self.tensor_names.setdefault(id(tensor), stem + name)
                pending += [
                    (child, stem + name)
                    for name, child in reversed(sites.children_of(module).items())
                    if child is not None
                ]

    def note_failure(self, error: BaseException) -> None:
        if self._failed is None or self._failed[0] is not error:
            self._failed = (error, self.current)

    def path_of(self, error: BaseException) -> str | None:
        """The innermost module that an exception passed through."""
        return self._failed[1] if self._failed and self._failed[0] is error else None
