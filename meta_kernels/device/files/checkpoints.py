"""`torch.save`, `torch.load` and pickling. A saved spec tensor is a small record, which loads back without data."""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import uuid
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import torch

from meta_kernels.compat import serialization as compat
from meta_kernels.compat.features import Feature, switched_off
from meta_kernels.compat.patching import Change, Everywhere, Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec
from meta_kernels.device.files.sizes import as_stored, left_out
from meta_kernels.device.functions.storages import NO_RAW_STORAGES
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active, off_device, on_device, on_host, refusing
from meta_kernels.program import contents
from meta_kernels.program.interpreter import for_real
from meta_kernels.tensors import sparse
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.subclasses import twin_of, undressed
from meta_kernels.tensors.tensor import FIELDS, SpecTensor, revealed, shown
from symbolic import from_symint

_MAPPED = 1 << 24  # bytes; a larger checkpoint is mapped, so that weights are not read
_MAP_LOCATION: ContextVar[Any] = ContextVar("map_location", default=None)
_PLACE, _UPLOAD = "_meta_kernels_place", "_meta_kernels_upload"  # among a real storage's attributes


def _changes() -> list[Change]:
    return [
        Patch(*compat.OPEN_ZIP, on_device(_open_zip)),
        Patch(*compat.OPEN_FILE, on_device(_open_file)),
        Everywhere([Patch(torch, "load", on_device(_load))]),
        Patch(torch, "from_file", on_device(_from_file)),
        Patch(torch.UntypedStorage, "from_file", lambda original: staticmethod(on_device(_from_file)(original))),
        Patch(sparse.Sparse, "__reduce_ex__", on_device(_reduce_sparse)),
        Patch(SpecTensor, "__reduce_ex__", on_device(_reduce_spec_tensor)),
        Patch(*compat.REDUCE, on_device(_reduce)),
        Patch(torch.serialization, "default_restore_location", on_device(_restore_location)),
        Patch(torch.UntypedStorage, "cuda", on_device(_storage_cuda)),
        Patch(*compat.FINISH_TENSOR, on_device(_finish_tensor)),
        partial(compat.allow_in_checkpoints, [rebuild_storage, rebuild_tensor, rebuild_sparse]),
    ]


FEATURE = Feature("Checkpoints", _changes, compat.test, refusing(torch, "save", "load"))


def staging() -> Feature:
    return Feature("async_save", lambda: [Patch(*compat.staging_site(), on_device(_stage))], refusals=switched_off)


def _stage(session: Session, original: Any, stager: Any, x: Any, memo: Any, non_blocking: bool = False) -> Any:
    """Torch would copy the bytes of the storage, and all of the tensor's attributes, ours among them."""
    if type(x) is not SpecTensor:
        return original(stager, x, memo, non_blocking)
    memo[id(x)] = copy = x.to("cpu", non_blocking=non_blocking, copy=True)
    for name in vars(x).keys() - FIELDS:
        setattr(copy, name, stager.deepcopy_with_tensor_offload(vars(x)[name], memo))
    return copy


def open_checkpoint(session: Session, path: Any) -> Any:
    """It has no data, so it goes to the overlay even in a cache."""
    if (overlay := session.log.overlay) is None:
        return open(path, "wb")
    place = off_device(lambda: overlay.resolve(path))
    return off_device(lambda: open(overlay.writable(place, keeps=False, is_forced=True), "wb"))


def real_path(session: Session, path: Any) -> Any:
    """For native code to read."""
    overlay = session.log.overlay
    return off_device(lambda: overlay.readable(path)) if overlay else path


@contextlib.contextmanager
def _opened(session: Session, target: Any) -> Iterator[Any]:
    if isinstance(target, (str, os.PathLike)):
        with open_checkpoint(session, target) as file:
            yield file
    elif _is_real_file(session, target):
        raise UnsupportedOp("torch.save would write tensors without data into a real file; give it a path")
    else:
        yield target


@contextlib.contextmanager
def _open_zip(session: Session, original: Any, target: Any) -> Iterator[Any]:
    """It lies below `torch.save`, which the program may hold under any name. Given a path, C++ would write the disk."""
    if isinstance(target, (str, os.PathLike)) and not os.path.isdir(folder := os.path.dirname(target) or "."):
        raise RuntimeError(f"Parent directory {folder} does not exist.")
    with _opened(session, target) as file, original(file) as archive:
        yield archive


def _open_file(session: Session, original: Any, target: Any, mode: str) -> Any:
    return _opened(session, target) if "w" in mode else original(target, mode)


def _is_real_file(session: Session, file: Any) -> bool:
    """Whether it is one that was opened before the run, or that lies in a cache."""
    try:
        found = os.fstat(descriptor := file.fileno())
    except (AttributeError, OSError):
        return False
    overlay = session.log.overlay
    if overlay is None or not stat.S_ISREG(found.st_mode) or not found.st_nlink:
        return False
    place = overlay.opened.get(descriptor)
    return place is None or not off_device(lambda: overlay.locate(place)).startswith(overlay.share())


def _load(session: Session, original: Any, f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
    if isinstance(f, (str, os.PathLike)) and os.path.isfile(f) and not os.fspath(f).endswith(".safetensors"):
        with open(f, "rb") as file:
            if os.fstat(file.fileno()).st_size > _MAPPED and compat.is_zipfile(file):
                options["mmap"] = True
        f = real_path(session, f)
    token = _MAP_LOCATION.set(map_location)
    try:
        return on_host(partial(as_stored, session, original, f, map_location, *args, **options))
    finally:
        _MAP_LOCATION.reset(token)


def _from_file(session: Session, original: Any, filename: str, shared: Any = False, *args: Any, **options: Any) -> Any:
    if shared and (overlay := session.log.overlay):
        return original(off_device(lambda: overlay.writable(overlay.resolve(filename))), shared, *args, **options)
    return original(real_path(session, filename), shared, *args, **options)


def _restore_location(session: Session, original: Any, storage: Any, location: Any) -> Any:
    is_gpu = str(location).startswith("cuda")
    return _storage_to_gpu(session, storage, location) if is_gpu else original(storage, location)


def _storage_cuda(session: Session, original: Any, storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
    """Only a `map_location` may ask."""
    if _MAP_LOCATION.get() is None:
        raise UnsupportedOp(NO_RAW_STORAGES)
    return _storage_to_gpu(session, storage, "cuda" if device is None else device)


def _storage_to_gpu(session: Session, storage: Any, device: Any) -> Any:
    """It stays on the CPU, and the tensors that are rebuilt from it move."""
    setattr(storage, _PLACE, session.driver.use(revealed(shown(device)).index))
    return storage


def _finish_tensor(session: Session, original: Any, real: torch.Tensor) -> Any:
    if (place := getattr(storage := real.untyped_storage(), _PLACE, None)) is None:
        return original(real)
    earlier = getattr(storage, _UPLOAD, None)  # it holds the memory weakly, as the run's values keep the real storage
    if earlier and (memory := earlier[1]()):
        upload = session.log.tensor_for(earlier[0].now(), memory)
    else:
        whole = real.detach().as_strided((storage.nbytes() // real.itemsize,), (1,), 0)
        upload = session.new_tensor("load", TensorSpec(whole.shape, whole.dtype, place))
        if not whole.is_floating_point() or whole.numel() <= contents.SMALL:
            upload.record.storage.contents = contents.held(whole, is_steady=True)  # the old format fills it later
        setattr(storage, _UPLOAD, (upload.record, weakref.ref(upload.memory)))
    view = rebuild_tensor(upload, real.dtype, real.shape, real.stride(), real.storage_offset())
    return view.requires_grad_(real.requires_grad)


class _SavedStorage:
    """Tensors that share memory hand pickle one such object, and so share it again when they are loaded."""

    alive: ClassVar[WeakValueDictionary[int, _SavedStorage]] = WeakValueDictionary()

    def __init__(self, session: Session, x: SpecTensor) -> None:
        self._session, self.tensor, self._dtype = session, x, x.dtype

    def __reduce__(self) -> Any:
        self._session.driver.check_read(self.tensor)
        storage = self.tensor.memory.storage
        whole = TensorSpec((storage.nbytes // self._dtype.itemsize,), self._dtype, storage.spec.device)
        is_kept = storage.contents and not storage.contents.is_typical and type(whole.shape[0]) is int
        values = contents.read(storage.contents, whole) if is_kept else None
        data: bytes | str = left_out(storage.nbytes, [storage]) if type(storage.nbytes) is int else ""
        self._session.note_saved(is_known=values is not None)
        if values is not None:
            with for_real():
                data = ctypes.string_at(values.data_ptr(), values.nbytes)
        return rebuild_storage, (_pickled(self._session, whole.shape[0]), self._dtype, str(whole.device), data)


def _pickled(session: Session, size: Any) -> Any:
    """A formula stays in the session."""
    if type(size) is int:
        return size
    if session.scope.refusal:
        raise session.scope.refusal
    session.saved[key := uuid.uuid4().hex] = size
    return key


def _unpickled(size: Any) -> Any:
    return to_torch(_session().saved[size]) if type(size) is str else size


def _session() -> Session:
    if (session := active()) is None:
        raise UnsupportedOp("this tensor was saved on a virtual GPU, and has no data")
    return session


def _reduce(session: Session, original: Any, x: torch.Tensor, protocol: int) -> Any:
    """For a subclass's instance or a real tensor. A trace may have written that, or takes it to be on a GPU."""
    if twin_of(x) is not None:
        with undressed([x]):
            x = x.detach().requires_grad_(x.requires_grad)
        return _reduce_spec_tensor(session, None, x, protocol)  # type: ignore[arg-type]
    stand_in = session.stand_ins.table.get(id(x)) and session.to_spec_tensor(x)
    if type(stand_in) is SpecTensor:
        return _reduce_spec_tensor(session, None, stand_in, protocol)
    if isinstance(stand_in, sparse.Sparse):
        return _reduce_sparse(session, None, stand_in, protocol)
    return on_host(partial(original, x, protocol))


def _reduce_sparse(session: Session, original: Any, x: sparse.Sparse, protocol: int) -> Any:
    is_ordered = x.is_ordered if type(x.is_ordered) is bool else None
    shape = tuple(_pickled(session, from_symint(n)) for n in x.shape)
    parts = {name: part.detach() for name, part in x.parts.items()}
    return rebuild_sparse, (x.LAYOUT, shape, parts, is_ordered, x.requires_grad, isinstance(x, torch.nn.Parameter))


def rebuild_sparse(
    layout: Any, shape: Any, parts: Any, is_ordered: Any, requires_grad: bool, is_parameter: bool
) -> Any:
    x = sparse.CLASSES[layout](torch.Size(map(_unpickled, shape)), parts, is_ordered)
    _session().subclasses.claim(x)
    return torch.nn.Parameter(x, requires_grad) if is_parameter else x.requires_grad_(requires_grad)


def _reduce_spec_tensor(session: Session, original: Any, x: SpecTensor, protocol: int) -> Any:
    if x.is_conj() or x.is_neg():
        x = x.resolve_conj().resolve_neg()  # type: ignore[assignment]
    session.mode.commit_guards(x)
    saved = _SavedStorage.alive.setdefault(id(x.memory), _SavedStorage(session, x))
    sizes = [tuple(_pickled(session, n) for n in each) for each in (x.spec.shape, x.spec.stride)]
    attributes = {name: value for name, value in vars(x).items() if name not in FIELDS}
    flags = x.requires_grad, isinstance(x, torch.nn.Parameter), attributes
    return rebuild_tensor, (saved, x.dtype, *sizes, _pickled(session, x.spec.storage_offset), *flags)


def rebuild_storage(count: Any, dtype: torch.dtype, location: str, data: bytes | str) -> Any:
    """A flat tensor over all of it."""
    session = _session()
    probe = on_host(lambda: compat.restore_location(_MAP_LOCATION.get())(torch.UntypedStorage(0), location))
    with for_real():
        values = torch.frombuffer(bytearray(data), dtype=dtype) if data and isinstance(data, bytes) else None
    size = session.saved[count] if type(count) is str else count
    return session.new_tensor("load", TensorSpec((size,), dtype, getattr(probe, _PLACE, probe.device)), values)


def rebuild_tensor(
    whole: Any,
    dtype: torch.dtype,
    shape: Any,
    stride: Any,
    offset: Any,
    requires_grad: bool = False,
    is_parameter: bool = False,
    attributes: dict[str, Any] | None = None,
) -> Any:
    whole = whole.tensor if type(whole) is _SavedStorage else whole  # `copy.copy` pickles nothing
    whole = whole if whole.dtype is dtype else whole.view(dtype)
    x = whole.as_strided(list(map(_unpickled, shape)), list(map(_unpickled, stride)), _unpickled(offset)).data
    x = torch.nn.Parameter(x, requires_grad) if is_parameter else x.requires_grad_(requires_grad)
    vars(x).update(attributes or {})
    return x
