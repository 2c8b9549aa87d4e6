"""`min` and `max` as formulas, so that neither needs a branch."""

from __future__ import annotations

from functools import lru_cache

from symbolic.atoms import Max, Min, atom_of
from symbolic.bounds import STATIC
from symbolic.expr import CACHE_SIZE, Atom, Checked, Expr, Size
from symbolic.intervals import without_constant
from symbolic.prover import Prover


def minimum(*sizes: Checked) -> Size:
    for size in sizes:
        if isinstance(size, Expr):
            return _extreme(Min, sizes)
    least: Size = min(sizes)
    return least


def maximum(*sizes: Checked) -> Size:
    for size in sizes:
        if isinstance(size, Expr):
            return _extreme(Max, sizes)
    most: Size = max(sizes)
    return most


def contenders(kind: type[Atom], sizes: list[Size], prover: Prover) -> list[Size]:
    """The operands that no other one provably beats."""

    def beats(a: Size, b: Size) -> bool:
        return prover.is_nonnegative(a - b if kind is Max else b - a)

    kept: list[Size] = []
    for size in sizes:
        if not any(beats(other, size) for other in kept):
            kept = [other for other in kept if not beats(size, other)] + [size]
    return kept


@lru_cache(CACHE_SIZE)
def _extreme(kind: type[Atom], sizes: tuple[Checked, ...]) -> Size:
    if not all(isinstance(size, (int, Expr)) for size in sizes):
        raise TypeError(f"minimum and maximum take integers, but got {sizes}")
    flat = [part for size in sizes for part in _operands(kind, size)]
    kept = contenders(kind, flat, STATIC)
    return kept[0] if len(kept) == 1 else atom_of(kind, *kept)


def _operands(kind: type[Atom], size: Size) -> list[Size]:
    """max(a, b) + c is max(a + c, b + c), and likewise for min."""
    form, constant = without_constant(size) if isinstance(size, Expr) else (size, 0)
    return [arg + constant for arg in form.args] if isinstance(form, kind) else [size]
