"""One call of an op, written without data."""

from dataclasses import dataclass, replace

import torch

from meta_kernels import TensorSpec
from meta_kernels.core.ordering import dense_strides
from meta_kernels.core.registry import find_op
from meta_kernels.report.trees import leaves, map_tree

boolean, u8, i8, i16, i32, i64 = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
c64, c128 = torch.complex64, torch.complex128


def T(*shape, dtype=f32, order=None, device="cpu"):
    """A dense tensor argument. `order` lists its dimensions from outermost to innermost."""
    return TensorSpec(shape, dtype, device, order and dense_strides(shape, tuple(order)))


def is_tensor(value):
    return isinstance(value, (TensorSpec, torch.Tensor))


def spec_of(value):
    return TensorSpec.from_tensor(value) if isinstance(value, torch.Tensor) else value


@dataclass(frozen=True)
class Call:
    """Tensor arguments are specs, or real tensors where their values matter."""

    name: str
    args: tuple
    kwargs: dict
    varies: frozenset = frozenset({"layout", "dtype", "shape", "argument", "symbolic", "form", "cuda"})
    expected: object = None
    stricter: tuple = ()

    def without(self, *kinds):
        """Leaves out variations on which eager's verdict means nothing. Say why beside each use."""
        assert set(kinds) <= Call.varies
        return replace(self, varies=self.varies - set(kinds))

    def trusting(self):
        """For an internal kernel that does not check its sizes, and would read out of bounds."""
        return self.without("shape", "argument")

    def refusing(self, reason):
        """Leaves out just the variations that our rule refuses with these words, although eager lets them through."""
        return replace(self, stricter=(*self.stricter, reason))

    def gives(self, *results):
        """For a call that neither a CPU nor a dry run can answer: its results, or ShapeError, as read in the source."""
        return replace(self, varies=frozenset(), expected=results)

    @property
    def op(self):
        return find_op(self.name)

    @property
    def tensors(self):
        return [leaf for leaf in leaves((self.args, self.kwargs)) if is_tensor(leaf)]

    @property
    def is_on_cpu(self):
        devices = [getattr(leaf, "device", leaf) for leaf in leaves((self.args, self.kwargs))]
        return all(device.type == "cpu" for device in devices if isinstance(device, torch.device))

    def bind(self, convert):
        return map_tree(lambda leaf: convert(leaf) if is_tensor(leaf) else leaf, (self.args, self.kwargs))

    def with_tensors(self, tensors):
        queue = iter(tensors)
        args, kwargs = self.bind(lambda _: next(queue))
        return replace(self, args=args, kwargs=kwargs)

    def __str__(self):
        args, kwargs = self.bind(spec_of)
        return f"{self.name}({', '.join([*map(repr, args), *(f'{k}={v!r}' for k, v in kwargs.items())])})"


def call(name, /, *args, **kwargs):
    return Call(name, args, kwargs)
