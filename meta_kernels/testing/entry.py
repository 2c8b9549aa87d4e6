"""`verify` and `assert_shapes`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from meta_kernels.core.hints import describe
from meta_kernels.testing import deadline, solver
from meta_kernels.testing.expectations import as_expected, dims_in
from meta_kernels.testing.paths import Exploration
from meta_kernels.testing.subject import Subject, UnrepeatableError
from meta_kernels.testing.verdict import Verdict
from symbolic import Cond, Contradiction, Dim
from symbolic.conditions import TRUE, as_condition

MAX_PATHS, TIMEOUT = 256, 120.0


def verify(
    fn: Any,
    /,
    *inputs: Any,
    returns: Any = None,
    assume: Cond | Iterable[Cond] = (),
    max_paths: int = MAX_PATHS,
    timeout: float = TIMEOUT,
    **kwargs: Any,
) -> Verdict:
    """Whether `fn(*inputs, **kwargs)` runs, and gives `returns`, at every size within the dimensions' bounds.

    fn: a function or module, as `trace` takes it, or a graph, as `propagate` does. `device=` goes to `trace`.
    returns: the outputs' shapes, dtypes and devices, nested as the outputs are. None leaves a part open.
    assume: conditions on the dimensions. Other sizes are left out.
    max_paths: no path is started after this many.
    timeout: seconds for the whole call, after which what is left counts as unknown.
    """
    if type(max_paths) is not int or max_paths < 1:
        raise ValueError(f"max_paths must be an int of at least 1, but got {max_paths!r}")
    if not isinstance(timeout, (int, float)) or not timeout > 0:
        raise ValueError(f"timeout must be a positive number of seconds, but got {timeout!r}")
    return Verdict(explore(Subject(fn, inputs, kwargs), as_expected(returns), assume, max_paths, timeout))


def explore(
    subject: Subject, returns: Any, assume: Cond | Iterable[Cond], max_paths: int, timeout: float
) -> Exploration:
    given = assume if isinstance(assume, Iterable) and not isinstance(assume, str) else [assume]
    assumed = [c for c in (*subject.preconditions, *map(as_condition, given)) if c is not TRUE]
    _check_dims("returns", dims_in(returns), subject)
    _check_dims("assume", [dim for condition in assumed for dim in condition.symbols], subject)
    found = Exploration(subject, returns, assumed, max_paths, timeout)

    def run() -> None:
        if solver.is_ruled_out(assumed):
            bounds = "; ".join([*map(str, assumed), *map(describe, subject.dims)])
            raise Contradiction(f"no sizes meet the assumptions and bounds: {bounds}")
        found.run()

    try:
        deadline.within(timeout, run)
    except deadline.TimeUp:
        found.time_out()
    except UnrepeatableError as error:
        found.give_up(str(error))
    return found


def assert_shapes(
    fn: Any, /, *inputs: Any, returns: Any = None, assume: Cond | Iterable[Cond] = (), **kwargs: Any
) -> None:
    """Raises `AssertionError` unless `verify`, with the same arguments, gives "proved"."""
    __tracebackhide__ = True
    verdict = verify(fn, *inputs, returns=returns, assume=assume, **kwargs)
    if verdict.status != "proved":
        raise AssertionError(str(verdict))


def _check_dims(argument: str, dims: Iterable[Dim], subject: Subject) -> None:
    for dim in sorted(set(dims) - set(subject.dims), key=str):
        known = "; ".join(map(describe, subject.dims)) or "none"
        raise ValueError(f"`{argument}` has a dimension that no input has: {describe(dim)}. The inputs have: {known}")
