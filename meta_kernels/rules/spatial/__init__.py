"""Ops over the spatial dimensions of images: convolution, pooling, padding, resampling and shuffling."""
