"""Ops on lists of tensors: `_foreach_*`, the fused optimizers and gradient scaling."""
