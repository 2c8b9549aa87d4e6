"""mypyc's class decorator. Only the compiler reads it, so running the source needs no further package."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr
else:

    def mypyc_attr(**options):
        return lambda cls: cls


__all__ = ["mypyc_attr"]
