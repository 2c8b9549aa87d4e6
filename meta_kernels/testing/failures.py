"""How a program fails at known sizes."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from typing import Any

from meta_kernels.core.errors import Origin, ShapeError, UnsupportedOp
from meta_kernels.core.spec import TensorSpec, result_at
from meta_kernels.report.report import Report
from meta_kernels.tensors.trees import leaves, map_tree
from meta_kernels.testing import solver
from meta_kernels.testing.expectations import Expectation, compare
from meta_kernels.testing.solver import Point
from meta_kernels.testing.subject import Subject
from meta_kernels.tracing.state.frames import place_of_error
from symbolic import TooComplex, Undecided


@dataclass(frozen=True)
class Failure:
    """An error, or else outputs that are not as expected."""

    point: Point
    origin: Origin
    error: Exception | None = None
    mismatches: tuple[Expectation, ...] = ()


def failure_at(subject: Subject, returns: Any, point: Point) -> Failure | None:
    """None unless the program surely fails there, whatever the tensors' values."""
    report = subject.run_at(point)
    if report.guards:  # these are on values
        return None
    if (error := report.error) is not None:
        if is_our_limit(error):
            return None
        origin = error.origin if isinstance(error, ShapeError) else None
        return Failure(point, origin or place_of_error(error, None), error)
    try:
        expected = map_tree(lambda leaf: result_at(leaf, point), returns)
    except ZeroDivisionError:
        at = ", ".join(f"{dim}={size}" for dim, size in point.items())
        raise ValueError(f"`returns` divides by zero at {at}") from None
    wrong = tuple(part for part in compare(expected, report.outputs) if solver.is_ruled_out([part.condition]))
    return Failure(point, _maker(report, wrong[0].actual), None, wrong) if wrong else None


def is_our_limit(error: Exception) -> bool:
    """Whether the error says nothing about what eager would do."""
    if isinstance(error, ShapeError):
        return False
    if isinstance(error, (UnsupportedOp, Undecided, TooComplex, RecursionError, MemoryError)):
        return True
    if isinstance(cause := error.__cause__ or error.__context__, Exception) and is_our_limit(cause):
        return True
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not modules or modules[-1].partition(".")[0] in ("meta_kernels", "symbolic")


def _maker(report: Report, output: Any) -> Origin:
    """The last op with such a result."""
    if isinstance(output, TensorSpec):
        for step in reversed(report.steps):
            for x in leaves(step.result):
                if isinstance(x, TensorSpec) and (x.shape, x.dtype, x.device) == (
                    output.shape,
                    output.dtype,
                    output.device,
                ):
                    return step.origin
    return Origin()
