"""What can go wrong when reasoning about sizes."""

from symbolic.native import mypyc_attr


@mypyc_attr(native_class=False)
class Undecided(RuntimeError):
    """A definite answer was needed, and neither the facts nor a hint can give one."""


@mypyc_attr(native_class=False)
class Contradiction(ValueError):
    """The conditions cannot all hold."""


@mypyc_attr(native_class=False)
class TooComplex(ValueError):
    """An expression outgrew one of the limits in `symbolic.expr`."""
