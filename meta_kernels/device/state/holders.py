"""Notes which storages of a trace are parameters, gradients and optimizers' state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec
from meta_kernels.device.state.log import Leaf
from meta_kernels.program.marks import GRADIENTS, PARAMETERS, STATE, Holder
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Storage
from meta_kernels.tensors.tensor import SpecTensor


class Holders:
    """`stand_ins` has the real tensors that the trace has met, each with its stand-in, by their ids."""

    def __init__(self, run: Run, stand_ins: Mapping[int, tuple[torch.Tensor, Any]]) -> None:
        self._holders, self._stand_ins = run.holders, stand_ins
        self._callers: dict[int, tuple[str, torch.Tensor]] = {}
        self._unread: dict[int, Storage] = {}

    def note_parameter(self, name: str, tensor: torch.Tensor) -> None:
        """Or a buffer. One of the caller's may get its stand-in later, or never."""
        if type(tensor) in (torch.nn.Parameter, torch.Tensor) or not self.note(tensor, PARAMETERS, name):
            self._callers.setdefault(id(tensor), (name, tensor))

    def note_weight(self, tensor: torch.Tensor) -> None:
        """For one that may be in no module that is called, as an average of the weights is not."""
        if isinstance(tensor, torch.nn.Parameter):
            self.note(tensor, PARAMETERS, None)

    def note_optimizer(self, optimizer: torch.optim.Optimizer, names: Mapping[int, str]) -> None:
        with compat.without_torch_function():
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    name = names.get(id(parameter))
                    self.note(parameter, PARAMETERS, name)
                    self.note(self._stand_in(parameter).grad, GRADIENTS, name and f"{name}.grad")
                    for key, value in optimizer.state.get(parameter, {}).items():
                        self.note(value, STATE, name and f"{name}.{key}")

    def count_callers(self, device: torch.device | None) -> None:
        """A module's tensor that no op has read takes memory all the same, so it gets a storage until one does."""
        earlier, self._unread = self._unread, {}
        for storage in earlier.values():
            del self._holders[storage]
        for name, tensor in self._callers.values():
            if type(leaf := self._stand_in(tensor)) is Leaf:
                self._holders[leaf.record.storage] = Holder(PARAMETERS, name)
            elif not self.note(tensor, PARAMETERS, name) and (spec := _plain_spec(tensor)):
                storage = earlier.get(id(tensor)) or Storage(spec.replace(device=device) if device else spec, -1)
                storage.is_callers = True
                self._holders[storage] = Holder(PARAMETERS, name)
                self._unread[id(tensor)] = storage
        for identity, (tensor, _) in list(self._stand_ins.items()):
            if identity not in self._callers:  # a parameter need not be in a module
                self.note_weight(tensor)

    def close(self) -> None:
        self._callers.clear()

    def _stand_in(self, tensor: Any) -> Any:
        return self._stand_ins[id(tensor)][1] if id(tensor) in self._stand_ins else tensor

    def note(self, tensor: Any, kind: str, name: str | None) -> bool:
        x = self._stand_in(tensor)
        if type(x) is SpecTensor or type(x) is Leaf:
            storage = x.memory.storage if isinstance(x, SpecTensor) else x.record.storage
            if storage is not None and (name or storage not in self._holders):
                self._holders[storage] = Holder(kind, name)
            return True
        parts = x.__tensor_flatten__()[0] if hasattr(x, "__tensor_flatten__") else ()
        return sum(self.note(getattr(x, part), kind, name) for part in parts) > 0


def _plain_spec(tensor: torch.Tensor) -> TensorSpec | None:
    try:
        return None if torch.nn.parameter.is_lazy(tensor) else TensorSpec.from_tensor(tensor)
    except UnsupportedOp:  # such as a sparse one
        return None
