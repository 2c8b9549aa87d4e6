"""An expression as a flat list of steps, which `pickle` can write however deep the expression is."""

from __future__ import annotations

from typing import Any

from symbolic.atoms import FloorDiv, Group, Min, Mod
from symbolic.expr import Atom, Expr, Size, terms_of
from symbolic.extrema import maximum, minimum
from symbolic.walk import nested_atoms


def flattened(size: Expr) -> list[Any]:
    """Each step is a kind of atom and its operands. In those a factor is a symbol, or an earlier step's number."""
    atoms = nested_atoms(size)
    places: dict[Atom, Any] = {atom: at for at, atom in enumerate(atoms)}

    def written(part: Size) -> list[Any]:
        return [(c, [places.get(atom, atom) for atom in monomial]) for monomial, c in terms_of(part).items()]

    return [*[(type(atom), [written(arg) for arg in atom.args]) for atom in atoms], (Group, [written(size)])]


def rebuilt(steps: list[Any]) -> Size:
    values: list[Size] = []
    for kind, operands in steps:
        args: list[Size] = []
        for operand in operands:
            total: Size = 0
            for term, factors in operand:
                for factor in factors:
                    term = term * (values[factor] if isinstance(factor, int) else factor)
                total = total + term
            args.append(total)
        if kind is FloorDiv or kind is Mod:
            values.append(args[0] // args[1] if kind is FloorDiv else args[0] % args[1])
        else:
            values.append(args[0] if kind is Group else minimum(*args) if kind is Min else maximum(*args))
    return values[-1]
