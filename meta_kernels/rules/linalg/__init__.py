"""`torch.linalg` and its older spellings. LAPACK and cuSOLVER write column-major matrices."""
