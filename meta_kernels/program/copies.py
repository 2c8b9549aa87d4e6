"""Copies that eager spares at some sizes, as in `contiguous` and `reshape`.

Whether there is one shows only when either side is written, so the guards that guard_no_alias it wait until then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from meta_kernels.core.scope import Condition, NeedsExactCopies, Scope
from meta_kernels.program.steps import Storage
from symbolic.conditions import Truth, all_of

Guard = Condition | Callable[[], Truth]  # a function spares working out a condition that is seldom needed


def note(result: Storage, source: Storage, guards: Iterable[Guard], *, is_watched: bool = False) -> None:
    """Under the guards, the result is a copy or a view as it is here.

    `is_watched` if a write to a view of the source could fail even when no other tensor on it is left.
    """
    if result is not source:
        result.link([source])
    result.guards = frozenset({*(result.guards or ()), *guards})
    result.is_watched |= is_watched or result is source


def guard_no_alias(scope: Scope, written: Storage) -> None:
    """Call it before the storage is written."""
    group = {each: None for source in (written, *written.may_be) for each in (source, *source.may_hold)}
    if not any(each.is_watched or (each is not written and each.freed is None) for each in group):
        return
    for each in group:
        if each.guards and (each.freed is None or each.may_hold):
            for guard in sorted([_condition(scope, guard) for guard in each.guards], key=str):
                if not scope.has_exact_copies and not scope.is_hinted(guard.condition):
                    raise NeedsExactCopies
                scope.confirm(guard)
            each.guards = frozenset()
    if all(each.guards is not None for each in group if each.may_be):
        written.unlink()


def _condition(scope: Scope, guard: Guard) -> Condition:
    if isinstance(guard, Condition):
        return guard
    return Condition(all_of([guard()]), "a copy that is written", scope.locate())
