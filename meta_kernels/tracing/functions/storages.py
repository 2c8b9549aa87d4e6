"""`Tensor.untyped_storage`, through which FSDP frees a parameter's memory and takes it again."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from meta_kernels.compat.tensors import without_dispatch_modes
from meta_kernels.core.checks import require
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.tensor import Memory, SpecTensor
from meta_kernels.tracing.functions.mode import FunctionMode, handles
from symbolic import from_symint


class SpecStorage(torch.UntypedStorage):
    """It has the size of the storage that eager would have, and no bytes."""

    memory: Memory
    run: Run

    def nbytes(self) -> Any:
        return to_torch(self.memory.storage.nbytes if self.memory.nbytes is None else self.memory.nbytes)

    size = __len__ = nbytes

    def resize_(self, size: Any) -> SpecStorage:
        size, storage = from_symint(size), self.memory.storage
        require(size >= 0, "a storage's size cannot be negative, but got {}", size)
        self.memory.nbytes = size
        self.run.mark(Mark.RESIZE, (storage, size))
        storage.write()
        storage.is_known = False
        return self

    def data_ptr(self) -> int:
        return 0 if self.memory.nbytes == 0 else self.memory.address

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.memory.storage.spec.device  # type: ignore[no-any-return]


@handles(torch.Tensor.untyped_storage)
def _untyped_storage(mode: FunctionMode, func: Any, x: Any) -> Any:
    if type(x) is not SpecTensor:
        return func(x)
    memory = x.memory
    if (storage := memory.handle and memory.handle()) is None:
        with without_dispatch_modes():
            storage = SpecStorage()  # type: ignore[no-untyped-call]
        storage.memory, storage.run, memory.handle = memory, mode.tracer.log.run, weakref.ref(storage)
    return storage
