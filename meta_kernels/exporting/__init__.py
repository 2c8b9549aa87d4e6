"""`dynamic_shapes`: works out that argument of `torch.export.export`."""
