import pickle

import pytest

from symbolic import Cond, Contradiction, Expr, Facts, dims, eq, evaluate, maximum, minimum, to_sympy
from symbolic.bounds import STATIC, bounds
from symbolic.conditions import all_of
from symbolic.evaluation import substitute
from symbolic.walk import nested_atoms
from tests.symbolic import programs

B, S = dims("B S")
SIZES = ["x", "x * y", "x * x - x", "B * x - y", "x - y", "(B * x * y) // y", "(x * B) % 4", "x // 6", "min(x, y)"]
CONDITIONS = ["x >= {n}", "x <= {n}", "eq(x, {n})", "x >= y", "eq(x % 3, 0)", "eq(x * y, {n})", "B * x > y + {n}"]
LAYERS = {
    "drops a tenth": lambda x: x - x // 10,
    "keeps nine tenths": lambda x: (9 * x + 9) // 10,
    "crops both ends": lambda x: x - 2 * (x // 16),
    "merges pairs": lambda x: (x + 1) // 2 - minimum(4, (x - 1) // 2) + x // 2,
    "pads and drops": lambda x: (x + -x % 5) - x // 3,
    "leaves one": lambda x: maximum(x - x // 7 - 1, 1),
}


def chained(layer, count, size=S):
    for _ in range(count):
        size = layer(size)
    return size


def wide_point(rng):
    return programs.point(rng) | {name: rng.randrange(1, rng.choice([9, 99, 9999])) for name in "AB"}


def test_chains_agree_with_python_ints():
    rng = programs.generator("chains")
    for _ in range(60 * programs.SCALE):
        lines = programs.chain(rng, rng.choice([1, 2, 3, 5, 8, 16]))
        if (symbols := programs.run_chain(lines, programs.DIMS)) is None:
            continue
        sources = [*rng.sample(SIZES, 3), *[c.format(n=rng.randrange(12)) for c in rng.sample(CONDITIONS, 3)]]
        points = [found for _ in range(6) if (found := programs.run_chain(lines, wide_point(rng)))]
        for source in sources:
            formula = programs.run(source, symbols)
            text = str(formula)
            for sizes in points:
                if (value := programs.run(source, sizes)) is None:
                    continue
                case = f"after {lines}, {source} became {text}, at {sizes}"
                value = value if type(value) is int else bool(value)
                assert evaluate(formula, sizes) == programs.run(text, sizes) == value, case
                if isinstance(formula, Expr):
                    assert bounds(formula)[0] <= value <= bounds(formula)[1], case
                    assert value >= 0 or not STATIC.is_nonnegative(formula), case
                    assert value <= 0 or not STATIC.is_nonnegative(-formula), case
                    assert evaluate(substitute(formula, {programs.DIMS["B"]: sizes["B"]}), sizes) == value, case


def test_facts_about_chains_hold_at_the_point_that_they_were_drawn_from():
    rng = programs.generator("facts about chains")
    for _ in range(40 * programs.SCALE):
        lines = programs.chain(rng, rng.choice([1, 2, 3, 5, 15]))
        symbols, sizes = programs.run_chain(lines, programs.DIMS), programs.run_chain(lines, wide_point(rng))
        if symbols is None or sizes is None:
            continue
        facts, learnt = Facts(), []
        for source in [c.format(n=sizes["x"] + rng.randint(-2, 2)) for c in rng.choices(CONDITIONS + SIZES, k=8)]:
            formula, value = programs.run(source, symbols), programs.run(source, sizes)
            if value is None or not isinstance(formula, (Expr, Cond)):
                continue
            case = f"after {lines}, given {learnt}: {source} at {sizes}"
            if isinstance(formula, Expr):
                assert evaluate(facts.simplify(formula), sizes) == value, case
                continue
            assert evaluate(facts.reduce(formula), sizes) == bool(value), case
            learnt.append(source)
            try:
                facts.assume(all_of([formula if value else ~formula]))
            except Contradiction:
                pytest.fail(case)


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_a_chain_grows_by_a_few_parts_in_each_layer(layer):
    size = chained(layer, 300)
    scores = B * size * size
    assert len(size.terms) <= 3
    assert len(scores.terms) == 1
    assert len(nested_atoms(scores)) <= 4 * 300
    assert len(str(scores)) <= 70 * 300
    assert scores // size // B is size
    assert bounds(size)[0] == 1
    for start in (1, 77, 10**18):
        assert evaluate(size, {"S": start}) == eval(str(size), {"S": start}) == chained(layer, 300, start)


def test_a_deep_chain_can_be_pickled_substituted_and_simplified():
    size = chained(LAYERS["drops a tenth"], 600)
    assert pickle.loads(pickle.dumps(size)) is size
    assert substitute(size, {S: B}) is chained(LAYERS["drops a tenth"], 600, B)
    assert Facts([S <= 9]).simplify(size) is S
    assert Facts([S >= 2]).decide(size >= 2) is True


def test_a_chain_converts_to_sympy():
    converted = to_sympy(B * chained(LAYERS["drops a tenth"], 4))
    assert converted.subs({s: {"B": 2, "S": 1000}[s.name] for s in converted.free_symbols}) == 2 * 657


def test_the_parts_of_a_split_add_up_to_the_whole():
    size = chained(LAYERS["drops a tenth"], 20)
    dropped = size // 10
    assert (size - dropped) + dropped is size
    assert eq(B * (size - dropped) + B * dropped, B * size)
    assert minimum(dropped, size) is dropped


def test_what_every_layer_drops_adds_up_to_a_short_formula():
    size, offset = S, 0
    for _ in range(50):
        size, offset = size - size // 10, offset + size // 10
    assert offset is S - size
