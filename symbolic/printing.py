"""Expressions and conditions as Python source."""

from __future__ import annotations

from symbolic.atoms import FloorDiv, Min, Mod
from symbolic.conditions import TRUE, And, Comparison, Cond, Junction
from symbolic.expr import Atom, Dim, Expr, Size, Terms, from_terms


def format_size(size: Size) -> str:
    if not isinstance(size, Expr):
        return str(size)
    if isinstance(size, Atom):
        return _format_atom(size)
    words = [(c < 0, not m, -len(m), _format_term(m, abs(c)), m) for m, c in size.terms.items()]
    words.sort(key=lambda word: word[:4])
    negative, _, _, text, monomial = words[0]
    if negative:  # unary minus binds tighter than // and %
        text = (
            f"-({text})" if size.terms[monomial] == -1 and len(monomial) == 1 and _is_infix(monomial[0]) else f"-{text}"
        )
    return text + "".join(f" {'-' if word[0] else '+'} {word[3]}" for word in words[1:])


def format_condition(condition: Cond) -> str:
    if isinstance(condition, Junction):
        parts = sorted(f"({part})" if isinstance(part, Junction) else str(part) for part in condition.parts)
        return (" and " if type(condition) is And else " or ").join(parts)
    if not isinstance(condition, Comparison):
        return str(condition is TRUE)
    left, relation, right = sides(condition)
    return f"{left} {relation} {right}"


def sides(condition: Comparison) -> tuple[Size, str, Size]:
    """The comparison as a person writes it: no minus signs before symbols, and the constant on the right."""
    terms: Terms = condition.expr.terms
    left = from_terms({m: c for m, c in terms.items() if m and c > 0})
    right = from_terms({m: -c for m, c in terms.items() if m and c < 0})
    constant = terms.get((), 0)
    if left == 0:
        return right, "<=" if condition.relation == ">=" else condition.relation, constant
    return left, condition.relation, right - constant


def _is_infix(size: Size) -> bool:
    return isinstance(size, (FloorDiv, Mod))


def _format_term(monomial: tuple[Atom, ...], coefficient: int) -> str:
    if coefficient == 1 and len(monomial) == 1:
        return _format_atom(monomial[0])
    factors = sorted((_is_infix(atom), _format_atom(atom)) for atom in monomial)
    words = [f"({text})" if is_infix else text for is_infix, text in factors]
    return "*".join(words if coefficient == 1 and words else [str(coefficient), *words])


def _format_atom(atom: Atom) -> str:
    if isinstance(atom, Dim):
        return atom.name
    if not _is_infix(atom):
        operands = sorted(atom.args, key=lambda arg: (isinstance(arg, int), str(arg)))
        return f"{'min' if type(atom) is Min else 'max'}({', '.join(map(str, operands))})"
    a, b = (str(x) if isinstance(x, (int, Atom)) and not _is_infix(x) else f"({x})" for x in atom.args)
    return f"{a} {'//' if type(atom) is FloorDiv else '%'} {b}"
