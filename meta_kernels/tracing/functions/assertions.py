"""Tells an assertion from a branch.

`assert n <= 512` and `if (ids < 0).any(): raise ...` have only one way to go on, so their condition is a
requirement. It needs no hint, and no values.
"""

from __future__ import annotations

from typing import Any

from meta_kernels.core.scope import depends_on_values
from meta_kernels.tracing.state import bytecode
from meta_kernels.tracing.tracer import Tracer
from symbolic import Cond


def truth(tracer: Tracer, condition: Any, *, is_equality: bool = False) -> bool:
    """`bool(condition)`, for the innermost line that is not ours. `is_equality` if it is two sizes' `==`."""
    if not isinstance(condition, Cond):
        return bool(condition)
    scope = tracer.scope
    condition = scope.simplify(condition)
    if isinstance(condition, Cond):
        frame = bytecode.asking_frame()
        needed = bytecode.way_on(frame.f_code, frame.f_lasti, is_equality)
        if needed is not None and not bytecode.may_be_caught():
            wanted = condition if needed else ~condition
            if scope.is_possible(wanted):  # if not, the user's own exception is the best report
                if depends_on_values(wanted):
                    if tracer.chooser is not None and tracer.chooser.plan is not None:
                        return tracer.chooser.assert_that(condition, needed)
                    scope.assume("an assertion on values is taken to hold")
                scope.require(wanted, "the code raises unless `{}`", (wanted,))
                return needed
    return bool(condition)
