"""What sizes alone say about whether indices can be in range."""

from __future__ import annotations

from meta_kernels.core import Shape, Size, Truth, any_of, eq, require


def is_empty(shape: Shape) -> Truth:
    if 0 in shape:
        return True
    symbolic = [eq(size, 0) for size in shape if type(size) is not int]
    return any_of(symbolic) if symbolic else False


def require_indexable(size: Size, picked: Shape, like: type[Exception] = IndexError) -> None:
    """No index is in range for a size of 0, so then the elements `picked` must be none."""
    if type(size) is not int or size == 0:
        require((size > 0) | is_empty(picked), "any index is out of bounds for a dimension of size 0", like=like)
