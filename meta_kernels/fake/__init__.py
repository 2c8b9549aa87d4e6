"""Our rules inside torch's own FakeTensor tracing."""

from functools import partial
from importlib import import_module

from meta_kernels.compat.features import Feature

__all__ = ["annotate", "enabled", "from_spec", "register", "to_spec"]

try:
    from meta_kernels.fake.annotation import annotate
    from meta_kernels.fake.context import enabled
    from meta_kernels.fake.conversion import from_spec, to_spec
    from meta_kernels.fake.registration import register
except (ImportError, AttributeError):  # torch lacks a private name, which each call then reports
    _feature = Feature(__name__, test=partial(import_module, f"{__name__}.hooks"))
    globals().update(dict.fromkeys(__all__, _feature.require))
