"""Attention: the choice of kernel, the fused kernels, and the fused transformer layers."""
