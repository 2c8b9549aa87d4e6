"""Sparse COO, CSR and CSC tensors. Importing this package registers their ops."""

from meta_kernels.device.sparse import arithmetic, conversions, embeddings, making, products

__all__ = ["arithmetic", "conversions", "embeddings", "making", "products"]
