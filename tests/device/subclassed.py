"""Holds a trace whose results are instances of tensor subclasses against eager: classes, inner tensors and all."""

import torch

from meta_kernels import SubclassSpec, TensorSpec, trace
from meta_kernels.tensors.trees import leaves
from tests.tracing.eager import tensors_at

BY_VALUES, ANY = "a size that values decide", "a stride that addresses no memory"


def outline(x):
    """What a spec and a real tensor must agree on."""
    if type(x).__name__ == "AsyncCollectiveTensor":
        x = x.wait()
    if not isinstance(x, (torch.Tensor, TensorSpec)):
        return x
    sizes = [n if type(n) is int else BY_VALUES for n in x.shape]
    strides = x.stride if isinstance(x, TensorSpec) else x.stride()
    strides = [
        ANY if size == 1 or 0 in sizes else n if type(n) is int else BY_VALUES
        for size, n in zip(sizes, strides, strict=True)
    ]
    own = sizes, strides, x.dtype, str(x.device)
    if isinstance(x, SubclassSpec):
        name, inner, placements = x.cls.__name__, x.inner, x.placements
    elif isinstance(x, TensorSpec) or type(x) in (torch.Tensor, torch.nn.Parameter):
        return own
    else:
        name, placements = type(x).__name__, tuple(getattr(x, "placements", ()))
        inner = {
            name: getattr(x, name) for name in (x.__tensor_flatten__()[0] if hasattr(x, "__tensor_flatten__") else ())
        }
    tensors = {
        k: outline(v) for k, v in inner.items() if isinstance(v, (torch.Tensor, TensorSpec)) and "seqlen" not in k
    }
    return name, own, placements, tensors


def is_like(ours, eagers):
    if isinstance(ours, dict):
        return ours.keys() == eagers.keys() and all(is_like(ours[key], eagers[key]) for key in ours)
    if isinstance(ours, (list, tuple)):
        return isinstance(eagers, (list, tuple)) and len(ours) == len(eagers) and all(map(is_like, ours, eagers))
    return ours == eagers or eagers == ANY or (ours == BY_VALUES and type(eagers) is int)


def like_eager(fn, *inputs, sizes, eager=None):
    """One trace for all the sizes, which runs again only where a guard is false."""
    report = trace(fn, *inputs)
    for point in sizes:
        got = [outline(x) for x in leaves(report.at(point))]
        want = [outline(x) for x in leaves((eager or fn)(*tensors_at(inputs, report, point)))]
        assert len(got) == len(want), f"at {point}"
        for ours, eagers in zip(got, want, strict=True):
            assert is_like(ours, eagers), f"at {point}: {ours}, but eager gives {eagers}"
    return report
