"""Expressions and conditions as Python source. The parts of a long one get names, so that each is written once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Final

from symbolic.atoms import FloorDiv, Group, Max, Min, Mod
from symbolic.conditions import TRUE, And, Comparison, Cond, Or
from symbolic.expr import Atom, Dim, Expr, Monomial, Size, Terms, from_terms
from symbolic.factors import divided
from symbolic.groups import grouped
from symbolic.products import as_product
from symbolic.walk import nested_atoms

_MAX_PLAIN: Final = 80  # characters of a formula that is written out in full
_MIN_FACTORED: Final = 3  # terms of a product of quotients that is written as its factors
_MAX_UNNAMED: Final = 40  # characters of a part of a longer one


class Names:
    """Names for the parts of long formulas. All that is printed inside a `with` block shares them.

    definitions: each name's formula, which uses only earlier names.
    """

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.definitions: dict[str, str] = {}
        self._taken = set(taken)
        self._count = 0
        self._texts: dict[Atom, str] = {}
        self._tokens: list[Any] = []

    def __enter__(self) -> Names:
        self._tokens.append(_shared.set(self))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _shared.reset(self._tokens.pop())

    def text(self, size: Size) -> str:
        if not isinstance(size, Expr):
            return str(size)
        if size.weight <= _MAX_PLAIN and len(plain := _Writer({}).size(size)) <= _MAX_PLAIN:
            return plain
        self._taken.update([symbol.name for symbol in size.symbols])
        writer = _Writer(self._texts)
        for atom in nested_atoms(size, self._texts):
            for group in [group for group in atom.anchored if group not in self._texts]:
                self._write(group, writer)
            if atom not in self._texts:
                self._write(atom, writer)
        return writer.size(size)

    def _write(self, atom: Atom, writer: _Writer) -> None:
        text = writer.atom(atom)
        if isinstance(atom, Group) or len(text) > _MAX_UNNAMED:
            self._count += 1
            while (name := f"t{self._count}") in self._taken:
                self._count += 1
            self.definitions[name], text = text, name
        self._texts[atom] = text


_shared: Final[ContextVar[Names | None]] = ContextVar("names", default=None)


def format_size(size: Size) -> str:
    shared = _shared.get()
    names = shared or Names()
    text = names.text(size)
    return text if shared else _self_contained(text, names)


def format_condition(condition: Cond) -> str:
    shared = _shared.get()
    names = shared or Names([symbol.name for symbol in condition.symbols])
    text = _condition(condition, names)
    return text if shared else _self_contained(text, names)


def sides(condition: Comparison) -> tuple[Size, str, Size]:
    """The comparison as a person writes it: no minus signs before symbols, and the constant on the right."""
    terms: Terms = condition.expr.terms
    left = from_terms({m: c for m, c in terms.items() if m and c > 0})
    right = from_terms({m: -c for m, c in terms.items() if m and c < 0})
    constant = terms.get((), 0)
    if left == 0:
        return right, "<=" if condition.relation == ">=" else condition.relation, constant
    return left, condition.relation, right - constant


def _self_contained(text: str, names: Names) -> str:
    steps = [f"{name} := {formula}" for name, formula in names.definitions.items()]
    return f"({', '.join(steps)}, {text})[-1]" if steps else text


def _condition(condition: Cond, names: Names) -> str:
    if isinstance(condition, Or):
        texts = [_condition(part, names) for part in condition.parts]
        return " or ".join(sorted([f"({text})" if " and " in text else text for text in texts], key=_by_value))
    if isinstance(condition, And):
        return " and ".join(_conjuncts(condition, names))
    if not isinstance(condition, Comparison):
        return str(condition is TRUE)
    if (product := _as_long_product(condition.expr)) is not None:
        return f"{names.text(condition.expr - product[2])} {condition.relation} {-product[2]}"
    left, relation, right = sides(condition)
    return f"{names.text(left)} {relation} {names.text(right)}"


def _conjuncts(condition: And, names: Names) -> list[str]:
    """Two bounds on one formula are written as a range, which is sorted where either would be."""
    ends: dict[Size, dict[str, tuple[Cond, Size]]] = {}
    for part in condition.parts:
        if isinstance(part, Comparison) and part.relation == ">=":
            left, relation, right = sides(part)
            if isinstance(right, int):
                ends.setdefault(left, {})[relation] = part, right
    texts: list[tuple[str, str]] = []
    paired: list[Cond] = []
    for size, found in ends.items():
        if len(found) == 2:
            (low, least), (high, most) = found[">="], found["<="]
            text = names.text(size)
            texts.append((text, f"{text} == {least}" if least == most else f"{least} <= {text} <= {most}"))
            paired += [low, high]
    for part in condition.parts:
        if part not in paired:
            text = f"({_condition(part, names)})" if isinstance(part, Or) else _condition(part, names)
            texts.append((text, text))
    return [text for _, text in sorted(texts)]


def _by_value(text: str) -> str:
    """Sorts 9 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), text)


def _as_long_product(size: Expr) -> tuple[Size, Size, int] | None:
    return as_product(size) if size.depth and len(size.terms) - (() in size.terms) >= _MIN_FACTORED else None


class _Writer:
    def __init__(self, written: dict[Atom, str]) -> None:
        self._written = written

    def size(self, size: Size) -> str:
        if not isinstance(size, Expr):
            return str(size)
        if (product := _as_long_product(size)) is not None:
            a, b, constant = product
            text = "*".join(sorted([*self._factors(a), *self._factors(b)], key=lambda word: (word[0] == "(", word)))
            return f"{text} {'-' if constant < 0 else '+'} {abs(constant)}" if constant else text
        terms = size.terms
        if self._written and all(atom in self._written for monomial in grouped(size) for atom in monomial):
            terms = grouped(size)
        words = [(c < 0, not m, -len(m), self._term(m, c), m) for m, c in terms.items()]
        words.sort(key=lambda word: word[:4])
        negative, _, _, text, monomial = words[0]
        if negative:  # unary minus binds tighter than // and %
            is_infix = terms[monomial] == -1 and len(monomial) == 1 and self._is_infix(monomial[0])
            text = f"-({text})" if is_infix else f"-{text}"
        return text + "".join([f" {'-' if word[0] else '+'} {word[3]}" for word in words[1:]])

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Dim):
            return atom.name
        if atom in self._written:
            return self._written[atom]
        if isinstance(atom, Group):
            return self.size(atom.args[0])
        if isinstance(atom, (FloorDiv, Mod)):
            a, b = [self._operand(arg) for arg in atom.args]
            return f"{a} {'//' if isinstance(atom, FloorDiv) else '%'} {b}"
        operands = sorted([(isinstance(arg, int), self.size(arg)) for arg in atom.args])
        return f"{'min' if isinstance(atom, Min) else 'max'}({', '.join([text for _, text in operands])})"

    def _factors(self, size: Size) -> list[str]:
        product = as_product(size) if isinstance(size, Expr) else None
        if product is not None and not product[2]:
            return [*self._factors(product[0]), *self._factors(product[1])]
        if isinstance(size, Expr) and (scale := math.gcd(*size.terms.values())) > 1:
            return [str(scale), *self._factors(divided(size.terms, scale, ()))]
        return [self._operand(size)]

    def _operand(self, size: Size) -> str:
        text = self.size(size)
        return text if isinstance(size, (int, Min, Max)) or text.isidentifier() else f"({text})"

    def _is_infix(self, atom: Atom) -> bool:
        return isinstance(atom, (FloorDiv, Mod)) and not self._written.get(atom, "").isidentifier()

    def _term(self, monomial: Monomial, coefficient: int) -> str:
        """Without its sign."""
        scale = abs(coefficient)
        if len(monomial) == 1 and (coefficient == 1 or (scale == 1 and not isinstance(monomial[0], Group))):
            return self.atom(monomial[0])
        factors = sorted([(self._needs_brackets(atom), self.atom(atom)) for atom in monomial])
        words = [f"({text})" if needs_brackets else text for needs_brackets, text in factors]
        return "*".join(words if scale == 1 and words else [str(scale), *words])

    def _needs_brackets(self, atom: Atom) -> bool:
        return self._is_infix(atom) or (isinstance(atom, Group) and atom not in self._written)
