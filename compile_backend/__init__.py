"""A `torch.compile` backend that checks a graph, groups its elementwise calls, and runs eager's kernels."""

from compile_backend.backend import checked, meta_eager
from compile_backend.explanation import explain
from meta_kernels.compat import dynamo as compat

__all__ = ["checked", "explain", "meta_eager"]

compat.register(meta_eager)
