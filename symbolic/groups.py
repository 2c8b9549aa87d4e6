"""Keeps the sizes in a chain of layers short, by putting brackets round a sum that later sizes are built from.

If each layer turns x into `x - x // 10`, the flat sum gains a term in every layer, and its square gains many.
So a sum whose terms are tied together counts as one atom, a `Group`, in two places: as a factor of a product, and
beside an atom that is built on it. Anywhere else it is opened, so that its terms can cancel.
"""

from __future__ import annotations

import math

from symbolic.atoms import Group, atom_of
from symbolic.expr import Atom, Expr, Size, Terms, add_terms, from_terms, interned, multiply_terms, terms_of
from symbolic.samples import samples_of

_MAX_ANCHORED = 4  # groups that one atom keeps in brackets
_MAX_UNTIED = 6  # terms of a sum whose atoms share no symbol


def grouped(size: Expr) -> Terms:
    """The terms of `scale * group + constant` where the size is such a sum, and else its own."""
    found = size.grouped
    if found is None:
        found = size.grouped = _grouped(size) if is_tied(size) else size.terms
    return found


def group_of(size: Size) -> tuple[Atom, int] | None:
    """The group and its scale, if the size is `scale * group + constant`."""
    if isinstance(size, Expr) and (terms := grouped(size)) is not size.terms:
        for monomial, scale in terms.items():
            if monomial:
                return monomial[0], scale
    return None


def scale_of(size: Expr, group: Atom) -> int:
    """The n for which the size is `n * group + constant`, or 0 if there is none."""
    inside = terms_of(group.args[0])
    if len(size.terms) - (() in size.terms) != len(inside):
        return 0
    first = next(iter(inside))
    scale = size.terms.get(first, 0) // inside[first]
    return scale if all(size.terms.get(monomial) == scale * c for monomial, c in inside.items()) else 0


def opened(atom: Atom) -> Size:
    return atom.args[0] if isinstance(atom, Group) else atom


def multiplied_out(size: Expr, group: Atom) -> Size:
    """The same value, with one group's brackets taken off in every product."""
    terms: Terms = {}
    for monomial, coefficient in size.terms.items():
        part = {tuple([atom for atom in monomial if atom is not group]): coefficient}
        for _ in range(monomial.count(group)):
            part = multiply_terms(part, terms_of(group.args[0]))
        add_terms(terms, part, 1)
    return from_terms(terms)


def anchored_by(args: tuple[Size, ...]) -> tuple[Atom, ...]:
    """The groups that an atom with these operands is built on."""
    found: list[Atom] = []
    for arg in args:
        if isinstance(arg, Expr) and arg.depth:
            atoms = [monomial[0] for monomial in arg.terms if len(monomial) == 1]
            if (own := group_of(arg)) is not None:
                found += [own[0], *[atom for atom in atoms if isinstance(atom, Group)]]
            elif len(atoms) == 1:
                found += atoms[0].anchored
    return tuple(dict.fromkeys(found))[:_MAX_ANCHORED]


def regrouped(terms: Terms) -> Terms:
    """The same value, with brackets where they belong. Newer groups go first, as they may hold older ones."""
    done: set[Atom] = set()
    while True:
        anchored: set[Atom] = set()
        loose: set[Atom] = set()
        for monomial in terms:
            for atom in monomial:
                if isinstance(atom, Group):
                    (loose if len(monomial) == 1 else anchored).add(atom)
                else:
                    anchored.update(atom.anchored)
        loose -= anchored
        for group in sorted(loose or anchored - done, key=_newest_first):
            changed = _without(terms, group) if loose else _with(terms, group)
            done.add(group)
            if changed is not terms:
                terms = changed
                break
        else:
            return terms


def _newest_first(atom: Atom) -> int:
    return -atom.serial


def _without(terms: Terms, group: Atom) -> Terms:
    terms = terms.copy()
    add_terms(terms, terms_of(group.args[0]), terms.pop((group,)))
    return terms


def _with(terms: Terms, group: Atom) -> Terms:
    """Writes the group's newest atom in terms of the group, unless that makes the formula much longer."""
    inside = terms_of(group.args[0])
    head = (min([monomial[0] for monomial in inside], key=_newest_first),)
    scale, left = divmod(terms.get(head, 0), inside[head])
    if left or not scale:
        return terms
    changed = terms.copy()
    add_terms(changed, inside, -scale)
    add_terms(changed, {(group,): 1}, scale)
    is_linear = all(len(monomial) < 2 for monomial in terms)
    return changed if len(changed) <= len(terms) + is_linear else terms


def is_tied(size: Expr) -> bool:
    """Whether it is a plain sum of atoms, two of which share a symbol."""
    terms = size.terms
    if not size.depth or len(terms) < 2 or any(len(monomial) > 1 for monomial in terms):
        return False
    counts = [len(monomial[0].symbols) for monomial in terms if monomial]
    return len(counts) > _MAX_UNTIED or sum(counts) > len(size.symbols)


def _grouped(size: Expr) -> Terms:
    """Sums that differ by a scale or a constant share a group, whose sign is chosen to make it mostly positive."""
    variable = {monomial: c for monomial, c in size.terms.items() if monomial}
    constant = size.terms.get((), 0)
    oldest = max([monomial[0] for monomial in variable], key=_newest_first)
    sign = sum([value - constant for value in samples_of(size)]) or variable[(oldest,)]
    scale = math.gcd(*variable.values()) * (1 if sign > 0 else -1)
    group = atom_of(Group, interned({monomial: c // scale for monomial, c in variable.items()}))
    return {(group,): scale, (): constant} if constant else {(group,): scale}
