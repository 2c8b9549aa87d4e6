"""Eager spares some copies at special sizes: where one is 1, or a multiple of 8. A trace does not branch on that.

So a copy exists only in some cases, and its bytes are multiplied by a formula that is 0 in the others.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import result_at
from symbolic import Size, eq, minimum

_MAX_DIMS, _MAX_GAPS = 4, 6  # the cases double with each
_CASES = range(1 << _MAX_GAPS)
ALWAYS = (1 << len(_CASES)) - 1
_WITH_BIT = [sum(1 << case for case in _CASES if case >> bit & 1) for bit in range(_MAX_GAPS)]


class Cases:
    """A gap is a formula that is 0 at special sizes and positive elsewhere, such as `B - 1`.

    The bits of a case's number say which gaps are 0. A set of cases is an int with a bit for each.
    """

    def __init__(self, scope: Scope) -> None:
        self._facts = scope.facts
        self._dims = [dim for dim in scope.dims.values() if dim.min == 1 and scope.facts.decide(eq(dim, 1)) is None]
        del self._dims[_MAX_DIMS:]
        self._gaps: list[Size] = [dim - 1 for dim in self._dims]

    def where(self, test: Callable[..., bool], *values: Any) -> int:
        """The cases in which the test holds of the values, which are specs and sizes."""
        found = 0
        for flags in itertools.product((False, True), repeat=len(self._dims)):
            ones = dict.fromkeys(itertools.compress(self._dims, flags), 1)
            if test(*_at(values, ones)):
                found |= _only(flags)
        return found

    def where_zero(self, gap: Size) -> int:
        if (is_zero := self._facts.decide(eq(gap, 0))) is not None:
            return ALWAYS if is_zero else 0
        if gap not in self._gaps and len(self._gaps) < _MAX_GAPS:
            self._gaps.append(gap)
        return _WITH_BIT[self._gaps.index(gap)] if gap in self._gaps else 0

    def gaps_of(self, cases: int) -> list[Size]:
        """Those that make a difference to whether a case is in the set."""
        return [
            gap
            for bit, gap in enumerate(self._gaps)
            if (cases & _WITH_BIT[bit]) >> (1 << bit) != cases & ~_WITH_BIT[bit]
        ]

    def weight(self, cases: int) -> Size:
        """A formula that is 1 in those cases, and 0 in the others."""
        gaps = self.gaps_of(cases)
        total: Any = 0
        for flags in itertools.product((False, True), repeat=len(gaps)):
            if cases >> sum(1 << self._gaps.index(gap) for gap in itertools.compress(gaps, flags)) & 1:
                factors = [
                    1 - minimum(gap, 1) if flag else minimum(gap, 1) for gap, flag in zip(gaps, flags, strict=True)
                ]
                total += math.prod(factors)
        return total  # type: ignore[no-any-return]


def _at(value: Any, sizes: Any) -> Any:
    return tuple([_at(part, sizes) for part in value]) if type(value) is tuple else result_at(value, sizes)


def _only(flags: tuple[bool, ...]) -> int:
    cases = ALWAYS
    for with_bit, flag in zip(_WITH_BIT, flags, strict=False):
        cases &= with_bit if flag else ~with_bit
    return cases
