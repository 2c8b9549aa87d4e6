"""Our rules inside torch's own FakeTensor tracing."""

from meta_kernels.fake.annotation import annotate
from meta_kernels.fake.context import enabled
from meta_kernels.fake.conversion import from_spec, to_spec

__all__ = ["annotate", "enabled", "from_spec", "to_spec"]
