"""Tensors and `torch.SymInt`s that are backed by specs, over which torch's own code can run."""
