"""What CUDA's kernels ask of the allocator beyond their results: copies of operands, scratch and workspaces."""

from meta_kernels.costs.kernels import attention, copies, indexing, layers, losses, products, recurrent, reductions  # noqa: F401
from meta_kernels.costs.kernels.calls import MODELS, Call

__all__ = ["MODELS", "Call"]
