"""Seeded random formulas, as source that runs alike on ints and on symbols. A failure prints it."""

import os
import random

from symbolic import Dim, eq, maximum, minimum, ne
from symbolic.conditions import negate

SEED = os.environ.get("TEST_SEED", "0")
SCALE = int(os.environ.get("TEST_VARIATIONS", "4"))
DIMS = {"A": Dim("A", min=0), "B": Dim("B"), "C": Dim("C", min=2, max=9), "D": Dim("D", multiple_of=4)}
VALUES = {"A": [0, 1, 2, 3, 4, 7, 8, 24], "B": [1, 2, 3, 4, 6, 8, 13], "C": range(2, 10), "D": [4, 8, 12, 24]}
FUNCTIONS = {"min": minimum, "max": maximum, "eq": eq, "ne": ne, "negate": negate}


def generator(name):
    return random.Random(f"{SEED} {name}")


def expression(rng, depth, names="ABCD"):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(names) if rng.random() < 0.7 else constant(rng)
    a = expression(rng, depth - 1, names)
    kind = rng.choice(["+", "+", "-", "-", "*", "*", "//", "//", "%", "min", "max"])
    b = constant(rng) if rng.random() < 0.45 else expression(rng, depth - 1, names)
    return f"{kind}({a}, {b})" if kind.isalpha() else f"({a} {kind} {b})"


def constant(rng):
    return f"({rng.choice([-8, -3, -2, -1, 0, 1, 1, 2, 2, 3, 4, 4, 6, 8])})"


def condition(rng, depth, names="ABCD"):
    if rng.random() < 0.15:
        a, b = condition(rng, depth, names), condition(rng, depth, names)
        return rng.choice([f"({a} & {b})", f"({a} | {b})", f"negate({a})"])
    a, b = expression(rng, depth, names), expression(rng, rng.randrange(depth + 1), names)
    return rng.choice([f"({a} <= {b})", f"({a} > {b})", f"eq({a}, {b})", f"eq({a}, {b})", f"ne({a}, {b})"])


def point(rng):
    return {name: rng.choice(values) for name, values in VALUES.items()}


def run(source, values):
    """None where it divides by zero."""
    try:
        return eval(source, FUNCTIONS | values)
    except ZeroDivisionError:
        return None
