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


LAYERS = [
    "x - x // {k}",
    "x + x // {k}",
    "x - 2 * (x // {k}) + {c}",
    "x - x // {k} - y // {j}",
    "x - (x + {c}) // {k}",
    "(x * {j} + {c}) // {k}",
    "x + ({k} - x % {k}) % {k}",
    "x + {j} * (({c} - x) % {k})",
    "x - x % {k} + {c}",
    "x + x % 2",
    "x + -x % C",
    "{j} * x + -({j} * x) % {k}",
    "x // 2 + (x + 1) // 2 - y // {k}",
    "x - min({k}, (x + {c}) // 2)",
    "x - max(1, x // {k})",
    "max(x - x // {k} + {c}, 0)",
    "x - (x + x // {j}) // {k}",
    "y - x",
    "x + y",
    "{c} - x",
    "(x * y * B + x) // x",
    "(x * x * {j} + {c}) % (x + 1)",
    "(x * B - y * B) // B",
    "(x * D * {k}) // (D // 2)",
]


def chain(rng, length, names="ABCD"):
    """Lines that each make a size from the one before, x, and from an earlier one, y."""
    lines = [f"x = y = {rng.choice(names)}"]
    kinds = rng.sample([kind for kind in LAYERS if set(kind) & set(DIMS) <= set(names)], rng.randint(1, 4))
    for _ in range(length):
        layer = rng.choice(kinds).format(k=rng.choice([2, 3, 4, 7, 10]), j=rng.randint(1, 5), c=rng.randint(-3, 3))
        lines.append(f"x, y = {layer}, {rng.choice('xxy')}")
    return lines


def run_chain(lines, values):
    """The values with x and y added, or None where it divides by zero."""
    scope = FUNCTIONS | values
    try:
        exec("\n".join(lines), scope)
    except ZeroDivisionError:
        return None
    return {name: scope[name] for name in (*values, "x", "y")}
