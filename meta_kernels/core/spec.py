"""`TensorSpec`: everything about a tensor but its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NoReturn, TypeAlias

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.core.errors import UnsupportedOp, out_of_scope
from symbolic import Cond, Dim, Expr, Size, eq, from_symint
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE, Truth, all_of, any_of
from symbolic.evaluation import substitute
from symbolic.floats import OpaqueFloat

Shape: TypeAlias = tuple[Size, ...]
Scalar: TypeAlias = "bool | int | float | complex | Expr | Cond | OpaqueFloat"

QUANTIZED = frozenset({torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4})
CPU = torch.device("cpu")
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
ORDERS = {torch.channels_last: (0, 2, 3, 1), torch.channels_last_3d: (0, 2, 3, 4, 1)}
_devices: dict[Any, torch.device] = {"cpu": CPU, CPU: CPU}


def as_device(device: Any) -> torch.device:
    """The one object for a device, so that `is` compares them. "cuda" and a bare index mean a GPU."""
    found = _devices.get(device) if isinstance(device, (str, torch.device)) else None
    if found is None:
        try:
            parsed = compat.device("cuda", device) if type(device) is int else compat.device(device)
        except (RuntimeError, TypeError):
            raise ValueError(f'{device!r} is not a device; write "cpu", "cuda" or "cuda:1"') from None
        if parsed.type not in ("cpu", "cuda", "meta"):
            raise UnsupportedOp(f"device {parsed} is not supported: the rules know cpu, cuda and meta")
        plain = compat.device("cuda", parsed.index or 0) if parsed.type == "cuda" else compat.device(parsed.type)
        found = _devices[device] = _devices.setdefault(plain, plain)
    return found


@lru_cache(1 << 14)
def contiguous_strides(shape: Shape) -> Shape:
    """Row-major strides. As in eager, a size of 0 counts as 1."""
    stride: list[Size] = []
    step: Size = 1
    for size in shape[:0:-1]:
        stride.append(step)
        if size != 0:
            step = step * size
    return (step, *stride[::-1]) if shape else ()


_PUBLIC_FIELDS = ("shape", "stride", "dtype", "device", "storage_offset", "is_conj", "is_neg", "requires_grad")
fields_of = attrgetter(*_PUBLIC_FIELDS)  # in the order of `make`


class _Fields:
    __slots__ = ("_hash", "_token", *_PUBLIC_FIELDS)

    shape: Shape
    stride: Shape
    dtype: torch.dtype
    device: torch.device
    storage_offset: Size
    requires_grad: bool
    is_conj: bool
    is_neg: bool
    _hash: int
    _token: object  # stands for this very object in a key, which spares the call of `__hash__`


class TensorSpec(_Fields):
    """A tensor's shape, dtype, device and layout. Immutable, hashable and equal by value."""

    __slots__ = ()

    def __new__(
        cls,
        shape: Iterable[Size],
        dtype: torch.dtype = torch.float32,
        device: torch.device | str | int = "cpu",
        stride: Iterable[Size] | None = None,
        storage_offset: Size = 0,
        requires_grad: bool = False,
        *,
        is_conj: bool = False,
        is_neg: bool = False,
    ) -> TensorSpec:
        shape = _checked_sizes("shape", shape)
        stride = contiguous_strides(shape) if stride is None else _checked_sizes("stride", stride)
        if len(stride) != len(shape):
            raise ValueError(
                f"stride {list(stride)} has rank {len(stride)}, but shape {list(shape)} has rank {len(shape)}"
            )
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"dtype must be a torch.dtype, but got {dtype!r}")
        if dtype in QUANTIZED:
            raise out_of_scope(str(dtype))
        if requires_grad and not (dtype.is_floating_point or dtype.is_complex):
            raise ValueError(f"only floating point and complex tensors can require grad, but the dtype is {dtype}")
        (offset,) = _checked_sizes("storage_offset", (storage_offset,))
        return _shared(
            shape, stride, offset, dtype, as_device(device), bool(is_conj), bool(is_neg), bool(requires_grad)
        )

    @staticmethod
    def from_tensor(tensor: torch.Tensor, dynamic: Mapping[int, Size] | None = None) -> TensorSpec:
        """A tensor's spec. `dynamic` replaces sizes by dimension; the result is then dense, in the same order."""
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"from_tensor takes a tensor, but got {type(tensor).__name__}")
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise out_of_scope("a nested tensor" if tensor.is_nested else f"a tensor with layout {tensor.layout}")
        if type(tensor) not in _REAL_TYPES and hasattr(tensor, "__tensor_flatten__"):
            raise UnsupportedOp(f"one spec cannot describe a {type(tensor).__name__}; give the tensor itself to trace")
        if not dynamic and type(tensor) in _REAL_TYPES:
            layout = tensor.shape, tensor.stride(), tensor.storage_offset()
            if set(map(type, layout[0])) <= {int}:  # a transform's wrapper may hold symbols
                return _shared(
                    *layout, tensor.dtype, tensor.device, tensor.is_conj(), tensor.is_neg(), tensor.requires_grad
                )
        shape, stride = list(map(from_symint, tensor.shape)), list(map(from_symint, tensor.stride()))
        offset = from_symint(tensor.storage_offset())
        if dynamic:
            for dim in dynamic:
                if type(dim) is not int or not -len(shape) <= dim < len(shape):
                    raise IndexError(f"`dynamic` names dimension {dim!r}, but the tensor has rank {len(shape)}")
            known = list(shape)
            for dim, size in dynamic.items():
                shape[dim] = size
            stride = _restrided(known, stride, _checked_sizes("shape", shape))
        flags = {"is_conj": tensor.is_conj(), "is_neg": tensor.is_neg()}
        return TensorSpec(shape, tensor.dtype, tensor.device, stride, offset, tensor.requires_grad, **flags)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_cuda(self) -> bool:
        return self.device is not CPU and self.device.type == "cuda"

    def numel(self) -> Size:
        return math.prod(self.shape)  # type: ignore[arg-type, return-value, unused-ignore]

    @property
    def nbytes(self) -> Size:
        return self.numel() * self.dtype.itemsize

    def is_contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> bool | Cond:
        """A bool, or the condition on its sizes under which it is, such as `B == 1`."""
        return plain_truth(is_contiguous(self, memory_format))

    def replace(self, **changes: Any) -> TensorSpec:
        """A spec with some of the constructor's arguments changed. A new shape is contiguous unless given strides."""
        fields = {name: getattr(self, name) for name in _PUBLIC_FIELDS}
        if "shape" in changes:
            fields |= {"stride": None, "storage_offset": 0}
        return TensorSpec(**fields | changes)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and self.shape == other.shape
            and self.stride == other.stride
            and self.dtype is other.dtype
            and self.device is other.device
            and self.storage_offset == other.storage_offset
            and self.is_conj is other.is_conj
            and self.is_neg is other.is_neg
            and self.requires_grad is other.requires_grad
        )

    def __hash__(self) -> int:
        return self._hash

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a TensorSpec is immutable, so its {name} cannot be changed")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, fields_of(self)

    def __repr__(self) -> str:
        words = [f"{str(self.dtype)[6:]}[{', '.join(map(str, self.shape))}]"]
        words += [] if self.device is CPU else [f"on {self.device}"]
        words += [] if self.stride == contiguous_strides(self.shape) else [f"stride={list(self.stride)}"]
        words += [] if self.storage_offset == 0 else [f"offset={self.storage_offset}"]
        return " ".join(words + [flag for flag in ("is_conj", "is_neg", "requires_grad") if getattr(self, flag)])


def make(
    shape: Shape,
    stride: Shape,
    dtype: torch.dtype,
    device: torch.device,
    offset: Size = 0,
    is_conj: bool = False,
    is_neg: bool = False,
    requires_grad: bool = False,
) -> TensorSpec:
    """A spec from fields that are already right: tuples, and a device from `as_device`."""
    spec: Any = _Fields()  # filled while it is still mutable, which is several times faster
    spec.shape = shape
    spec.stride = stride
    spec.dtype = dtype
    spec.device = device
    spec.storage_offset = offset
    spec.is_conj = is_conj
    spec.is_neg = is_neg
    spec.requires_grad = requires_grad
    spec._hash = hash((shape, stride, dtype, offset))
    spec._token = object()
    spec.__class__ = TensorSpec
    return spec  # type: ignore[no-any-return]


def unrecorded_spec(tensor: torch.Tensor) -> TensorSpec:
    """That of a real, strided tensor, without `requires_grad`."""
    return _shared(
        tensor.shape,
        tensor.stride(),
        tensor.storage_offset(),
        tensor.dtype,
        tensor.device,
        tensor.is_conj(),
        tensor.is_neg(),
        False,
    )


_REAL_TYPES = (torch.Tensor, torch.nn.Parameter)


@lru_cache(1 << 12)
def _shared(
    shape: Shape, stride: Shape, offset: Size, dtype: torch.dtype, device: torch.device, *flags: bool
) -> TensorSpec:
    """A model has few distinct parameters, and specs that are one object compare fastest."""
    if dtype in QUANTIZED:
        raise out_of_scope(str(dtype))
    return make(tuple(shape), stride, dtype, as_device(device), offset, *flags)


@lru_cache(1 << 12)
def with_grad(x: TensorSpec, requires_grad: bool) -> TensorSpec:
    if x.requires_grad is requires_grad:
        return x
    return make(x.shape, x.stride, x.dtype, x.device, x.storage_offset, x.is_conj, x.is_neg, requires_grad)


def map_sizes(spec: TensorSpec, convert: Callable[[Size], Size]) -> TensorSpec:
    shape, stride = tuple(map(convert, spec.shape)), tuple(map(convert, spec.stride))
    offset = convert(spec.storage_offset)
    if shape == spec.shape and stride == spec.stride and offset == spec.storage_offset:
        return spec
    if spec.stride == contiguous_strides(spec.shape):  # eager's strides skip a size that turns out to be 0
        stride = contiguous_strides(shape)
    return make(shape, stride, spec.dtype, spec.device, offset, spec.is_conj, spec.is_neg, spec.requires_grad)


def plain_truth(value: bool | Cond) -> bool | Cond:
    """A condition that is settled, as a bool."""
    return value is TRUE if value is TRUE or value is FALSE else value


def result_at(leaf: Any, values: Mapping[Dim, Size]) -> Any:
    """A spec, size or condition with sizes put in for its symbols."""
    if type(leaf) is TensorSpec:
        return map_sizes(leaf, lambda size: substitute(size, values))
    if isinstance(leaf, Cond):
        return plain_truth(substitute(leaf, values))
    if type(leaf) is SubclassSpec:
        return leaf.map(lambda spec: result_at(spec, values))
    return substitute(leaf, values) if isinstance(leaf, Expr) else leaf


def is_contiguous(x: TensorSpec, memory_format: torch.memory_format = torch.contiguous_format) -> Truth:
    """The exact condition, which for symbolic sizes may depend on some of them being 1."""
    shape, stride = x.shape, x.stride
    if memory_format is torch.contiguous_format:
        if stride == contiguous_strides(shape):
            return True
        return any_of([is_packed(shape, stride, range(len(shape))), *[eq(size, 0) for size in shape]])
    return CHANNELS_LAST.get(len(shape)) is memory_format and is_packed(shape, stride, ORDERS[memory_format])


def is_packed(shape: Shape, stride: Shape, order: Sequence[int]) -> Truth:
    conditions = []
    step: Size = 1
    for dim in reversed(order):
        if stride[dim] != step:
            conditions.append(eq(shape[dim], 1) | eq(stride[dim], step))
        step = step * shape[dim]
    return all_of(conditions)


def storage_span(x: TensorSpec) -> Size:
    """How many elements of storage lie from a tensor's first to its last. Symbolic sizes are taken not to be 0."""
    if 0 in x.shape:
        return 0
    return sum(((size - 1) * step for size, step in zip(x.shape, x.stride, strict=True)), start=1)


@lru_cache(1 << 12)
def storage_bytes(x: TensorSpec) -> Size:
    """The size of the least storage that holds the tensor."""
    if x.storage_offset == 0 and x.stride == contiguous_strides(x.shape):
        return x.nbytes
    return 0 if 0 in x.shape else (x.storage_offset + storage_span(x)) * x.dtype.itemsize


class Number(TensorSpec):
    """A Python number where the schema takes a tensor: a 0-dim CPU tensor that promotes weakly."""

    __slots__ = ("value",)

    value: Scalar

    def __new__(cls, value: Scalar) -> Number:
        number = object.__new__(cls)
        template = _NUMBERS[scalar_dtype(value)]
        for field in _Fields.__slots__:
            object.__setattr__(number, field, getattr(template, field))
        object.__setattr__(number, "value", value)
        return number

    def __repr__(self) -> str:
        return repr(self.value)


class SubclassSpec(TensorSpec):
    """An instance of a tensor subclass: the spec that it shows, its class, and the tensors inside it by name."""

    __slots__ = ("cls", "inner", "placements")

    cls: type
    inner: Mapping[str, TensorSpec]
    placements: tuple[Any, ...]  # of a DTensor

    def __new__(
        cls, outer: TensorSpec, kind: type, inner: Mapping[str, TensorSpec], placements: tuple[Any, ...] = ()
    ) -> SubclassSpec:
        spec = object.__new__(cls)
        fields = {field: getattr(outer, field) for field in _Fields.__slots__}
        for field, value in (fields | {"cls": kind, "inner": dict(inner), "placements": placements}).items():
            object.__setattr__(spec, field, value)
        return spec

    @property
    def outer(self) -> TensorSpec:
        return _unpickle(*fields_of(self))

    def map(self, convert: Callable[[Any], Any]) -> SubclassSpec:
        """With the outer spec and each inner one converted."""
        inner = {name: convert(spec) for name, spec in self.inner.items()}
        return SubclassSpec(convert(self.outer), self.cls, inner, self.placements)

    def __eq__(self, other: object) -> bool:
        return type(other) is SubclassSpec and self.__reduce__() == other.__reduce__()

    __hash__ = TensorSpec.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return SubclassSpec, (self.outer, self.cls, self.inner, self.placements)

    def __repr__(self) -> str:
        words = [repr(self.outer), *map(repr, self.placements), *[f"{name}={x}" for name, x in self.inner.items()]]
        return f"{self.cls.__name__}({', '.join(words)})"


_SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_NUMBERS = {dtype: make((), (), dtype, CPU) for dtype in _SCALAR_DTYPES.values()}


def scalar_dtype(value: Scalar) -> torch.dtype:
    """bool, int64, float64 or complex128: the kind of a scalar argument, symbolic or not."""
    found = _SCALAR_DTYPES.get(type(value))
    if found is not None:
        return found
    return torch.int64 if isinstance(value, Expr) else torch.bool if isinstance(value, Cond) else torch.float64


def _checked_sizes(field: str, sizes: Any) -> Shape:
    if isinstance(sizes, (str, torch.Tensor)) or not isinstance(sizes, Iterable):
        raise TypeError(f"{field} must be a sequence of sizes, but got {sizes!r}")
    checked = []
    for size in sizes:
        if isinstance(size, torch.SymInt):
            size = from_symint(size)
        elif not isinstance(size, Expr):
            if isinstance(size, bool) or not hasattr(size, "__index__"):
                raise TypeError(f"{field} takes ints and dimensions, but got the {type(size).__name__} {size!r}")
            size = int(size)
        if bounds(size)[1] < 0:
            raise ValueError(f"{field} cannot be negative, but got {size}")
        checked.append(size)
    return tuple(checked)


def _restrided(old_shape: list[Any], old_stride: list[Any], shape: Shape) -> list[Size]:
    """Dense strides for `shape` in the old order. A dimension that was expanded stays so."""
    if tuple(old_stride) == contiguous_strides(tuple(old_shape)):
        return list(contiguous_strides(shape))
    stride: list[Size] = [0] * len(shape)
    step: Size = 1
    for dim in sorted(range(len(shape)), key=lambda d: (old_stride[d], old_shape[d] != 1, -d)):
        if old_stride[dim] != 0:
            stride[dim], step = step, step * (1 if shape[dim] == 0 else shape[dim])
    return stride


def _unpickle(shape: Shape, stride: Shape, dtype: torch.dtype, device: torch.device, *rest: Any) -> TensorSpec:
    return make(shape, stride, dtype, as_device(device), *rest)
