"""One call of an op, written without data."""

from dataclasses import dataclass, replace

import torch

from meta_kernels.tensors.trees import leaves
from meta_kernels.testing import calls

boolean, u8, i8, i16, i32, i64 = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
c64, c128 = torch.complex64, torch.complex128
T, spec_of = calls.dense, calls.spec_of


@dataclass(frozen=True)
class Call(calls.Call):
    """A call, with what the tests may vary and what they expect."""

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
    def is_on_cpu(self):
        devices = [getattr(leaf, "device", leaf) for leaf in leaves((self.args, self.kwargs))]
        return all(device.type == "cpu" for device in devices if isinstance(device, torch.device))


def call(name, /, *args, **kwargs):
    return Call(name, args, kwargs)
