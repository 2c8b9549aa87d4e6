"""What is known of tensors' values without data: those made from sizes and constants, and the bounds of the rest."""

from meta_kernels.program.values import arithmetic, moves, reductions  # noqa: F401  (they fill the reader's tables)
from meta_kernels.program.values.queries import Reading, bounded_item, bounds_of, only_value, pinned, scalar_value

__all__ = ["Reading", "bounded_item", "bounds_of", "only_value", "pinned", "scalar_value"]
