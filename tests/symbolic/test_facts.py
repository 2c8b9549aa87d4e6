import itertools

import pytest

from symbolic import Cond, Contradiction, Dim, Facts, dims, eq, evaluate, minimum, ne
from symbolic.conditions import all_of
from symbolic.evaluation import truth_at
from symbolic.witness import find_sizes
from tests.symbolic import programs

B, S, D, H = dims("B S D H")


def test_what_is_learnt_holds_at_every_point_that_meets_the_facts():
    rng = programs.generator("facts")
    for _ in range(150 * programs.SCALE):
        names = "".join(rng.sample("ABCD", rng.choice([1, 2, 2, 3])))
        sources = [programs.condition(rng, rng.randint(1, 2), names) for _ in range(rng.randint(1, 4))]
        grid = [dict(zip(names, at, strict=True)) for at in itertools.product(*(programs.VALUES[n] for n in names))]
        inside = [sizes for sizes in grid if all(programs.run(source, sizes) for source in sources)]
        conditions = [programs.run(source, programs.DIMS) for source in sources]
        if None in conditions:
            continue
        try:
            facts = Facts([all_of([condition]) for condition in conditions])
        except Contradiction:
            assert not inside, sources
            continue
        for source in [*sources, *(make(rng, 2, names) for make in (programs.condition, programs.expression) * 3)]:
            if (formula := programs.run(source, programs.DIMS)) is None:
                continue
            simple = facts.reduce(formula) if isinstance(formula, Cond) else facts.simplify(formula)
            for sizes in inside[:: 1 + len(inside) // 12]:
                if (value := programs.run(source, sizes)) is not None:
                    value = bool(value) if isinstance(value, Cond) else value
                    assert evaluate(simple, sizes) == value, f"given {sources}, {source} became {simple}, at {sizes}"


def test_divisibility():
    assert Facts([eq(D % H, 0)]).decide(eq(H * (D // H), D)) is True
    facts = Facts([eq(S % 8, 0)])
    assert [facts.simplify(n) for n in (B * S % 4, 16 * (S // 8), (S + 3) // 4)] == [0, 2 * S, S // 4]
    assert facts.decide(S >= 8) is True


def test_equal_dimensions_become_one():
    facts = Facts([eq(B, S), eq(S, 2 * H)])
    assert facts.simplify(B - S) == 0
    assert facts.decide(eq(B % 2, 0)) is True


def test_ranges_and_relations():
    facts = Facts([S <= 512, B <= S, ne(H, 1)])
    assert facts.simplify(minimum(S, 512)) == S
    assert [facts.decide(c) for c in (B <= 512, S > 600, H >= 2, B <= 100)] == [True, False, True, None]


@pytest.mark.parametrize("conditions", [[S <= 4, S >= 5], [eq(S, B), ne(S, B)], [eq(S % 2, 0), eq(S, 7)], [S < 1]])
def test_contradictions_are_refused(conditions):
    with pytest.raises(Contradiction):
        Facts(conditions)


def test_a_refused_fact_is_not_learnt():
    facts = Facts([S <= 4])
    with pytest.raises(Contradiction, match="contradicts S <= 4"):
        facts.assume(eq(B, 3) & (S > 9))
    assert facts.decide(eq(B, 3)) is None


def test_a_python_bool_is_refused():
    with pytest.raises(TypeError, match=r"use eq\(\)"):
        Facts([S == 8])


@pytest.mark.parametrize(
    "conditions",
    [[], [S <= 512, eq(S % 32, 0)], [eq(D % H, 0), H <= 16], [eq(B, S + 1), ne(D, H)], [eq(S * B, 12)], [eq(S % 7, 3)]],
)
def test_a_witness_meets_the_conditions(conditions):
    sizes = find_sizes([B, S, D, H, Dim("E", max=5)], conditions, {})
    assert all(truth_at(condition, sizes) for condition in conditions)
    assert sizes[Dim("E", max=5)] in range(2, 6)


def test_a_witness_is_found_where_few_remainders_will_do():
    conditions = [eq(((side + 31) // 32) % 7, 0) & eq(((side + 3) // 4) % 7, 0) for side in (S, H)]
    sizes = find_sizes([B, D, S, H], conditions, {})
    assert all(truth_at(condition, sizes) for condition in conditions)


def test_a_witness_avoids_degenerate_divisions():
    sizes = find_sizes([D, H], [eq(D % H, 0)], {})
    assert 1 < sizes[H] < sizes[D]
    assert Facts([eq(D % H, 0)]).decide(eq(D // H, 0)) is False
