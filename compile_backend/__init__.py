"""A `torch.compile` backend that checks a graph, groups its elementwise calls, and runs eager's kernels."""

from compile_backend import private
from compile_backend.backend import checked, meta_eager
from compile_backend.explanation import explain

__all__ = ["checked", "explain", "meta_eager"]

private.register(meta_eager)
