"""The `meta-kernels` command. Its flags are public; its Python names are not."""
