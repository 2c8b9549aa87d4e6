"""Sparse COO, CSR and CSC tensors. Importing this package registers their ops."""

from meta_kernels.compat.patching import Change
from meta_kernels.tracing.sparse import arithmetic, conversions, embeddings, making, products

__all__ = ["arithmetic", "changes", "conversions", "making", "products"]


def changes() -> list[Change]:
    embeddings.register()
    return []
