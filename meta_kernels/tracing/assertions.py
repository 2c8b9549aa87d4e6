"""Tells an assertion from a branch.

`assert n <= 512` and `if (ids < 0).any(): raise ...` have only one way to go on, so their condition is a
requirement. It needs no hint, and no values. If the code may catch the exception, the report lists it as a guard.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from meta_kernels.core.scope import Cause, depends_on_values
from meta_kernels.tracing.source.branches import asking_frame, non_raising_branch
from meta_kernels.tracing.source.handlers import may_be_caught, may_signal
from symbolic import Cond

if TYPE_CHECKING:
    from meta_kernels.tracing.tracer import Tracer


def truth(tracer: Tracer, condition: Any, *, is_equality: bool = False) -> bool:
    """`bool(condition)`, for the innermost line that is not ours. `is_equality` if it is two sizes' `==`."""
    if not isinstance(condition, Cond):
        return bool(condition)
    scope = tracer.scope
    condition = scope.simplify(condition)
    if not isinstance(condition, Cond):
        return bool(condition)
    frame = asking_frame()
    needed = non_raising_branch(frame, is_equality)
    # Where the assertion cannot hold, the user's own exception is the best report.
    if needed is None or not scope.is_possible(wanted := condition if needed else ~condition):
        return bool(condition)
    is_caught = may_signal(frame) or may_be_caught()
    if depends_on_values(wanted):
        if tracer.chooser is not None and tracer.chooser.plan is not None:
            return bool(condition) if is_caught else tracer.chooser.assert_that(condition, needed)
        scope.assume("an assertion on values is taken to hold")
    scope.require(wanted, "the code raises unless `{}`", (wanted,), cause=Cause.CAUGHT if is_caught else Cause.RULE)
    return needed
