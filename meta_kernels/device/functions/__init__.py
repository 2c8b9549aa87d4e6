"""The level of torch's Python API: a function mode. Importing this package registers its handlers."""

from meta_kernels.device.functions import (
    cells,
    control,
    custom,
    gradients,
    indexing,
    keep_symbolic,
    methods,
    packing,
    storages,
    transforms,
    views,
)

__all__ = [
    "cells",
    "control",
    "custom",
    "gradients",
    "indexing",
    "keep_symbolic",
    "methods",
    "packing",
    "storages",
    "transforms",
    "views",
]
