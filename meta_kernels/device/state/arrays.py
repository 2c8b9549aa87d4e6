"""Tensors that share their memory with a NumPy array, so that a write to either shows in the other."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.core.spec import TensorSpec
from meta_kernels.program import contents
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.steps import Storage, Tensor
from meta_kernels.tensors.trees import leaves

if TYPE_CHECKING:
    from meta_kernels.device.session import Session

STALE = "a NumPy array is taken not to be read after a tensor on its memory is given unknown values"
_LARGEST = 1 << 16  # elements that are compared at each use; a larger array is data


@dataclass
class _Array:
    record: Tensor
    real: torch.Tensor  # on the array's memory
    is_alive: Callable[[], bool]
    seen: bytes  # what it held when the two last agreed
    version: int  # of the storage then


class SharedArrays(dict[Storage, list[_Array]]):
    """It is empty for most programs, which then pay nothing."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def add(self, record: Tensor, real: torch.Tensor, array: Any = None) -> None:
        """Without the array, it is taken to outlive the run."""
        if self._session.log.run.is_concrete or real.numel() > _LARGEST:
            return
        held = None if array is None else weakref.ref(array)
        shared = _Array(record, real, lambda: held is None or held() is not None, _bytes(real), record.storage.version)
        self.setdefault(record.storage, []).append(shared)

    def to_tensors(self, arguments: Any) -> None:
        """Before a call: its tensors get what was written to their arrays."""
        for each in self._behind(arguments):
            storage = each.record.storage
            if (now := _bytes(each.real)) != each.seen:
                storage.write()
                with for_real():
                    if TensorSpec.from_tensor(each.real) == storage.spec:
                        storage.contents = contents.held(each.real)
                each.seen, each.version = now, storage.version
            if not each.is_alive():
                self[storage] = [other for other in self[storage] if other is not each]

    def to_arrays(self, arguments: Any) -> None:
        """After a call: the arrays get what it wrote."""
        for each in self._behind(arguments):
            if each.version == each.record.storage.version:
                continue
            if (values := contents.values_of(each.record)) is None:
                self._session.scope.assume(STALE)
            else:
                self._session.will_write(each.real)
                with for_real(), torch.inference_mode():
                    each.real.data.copy_(values)  # `data` counts its writes apart
            each.seen, each.version = _bytes(each.real), each.record.storage.version

    def _behind(self, arguments: Any) -> Iterator[_Array]:
        table = self._session.stand_ins.table
        for x in leaves(arguments):
            if isinstance(x, torch.Tensor):
                record = getattr(table[id(x)][1] if id(x) in table else x, "record", None)
                yield from self.get(record.storage, ()) if type(record) is Tensor else ()


def _bytes(real: torch.Tensor) -> bytes:
    with for_real():
        return real.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8).numpy().tobytes()
