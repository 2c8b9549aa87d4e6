import pytest

from symbolic import Cond, Contradiction, Dim, Facts, dims, eq, evaluate, ne
from symbolic.conditions import all_of
from tests.symbolic import programs

B, H, W = dims("B H W")


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (eq((H // 16) % 2, 1), "H % 32 >= 16"),
        (eq((H // 4) % 7, 0), "H % 28 <= 3"),
        (eq(((H + 3) // 4) % 7, 0), "(H + 3) % 28 <= 3"),
        (-H % 8 >= 1, "H % 8 != 0"),
    ],
)
def test_a_condition_that_repeats_is_a_range_of_remainders(condition, text):
    assert str(condition) == text
    assert ~~condition is condition


def test_known_remainders_settle_quotients():
    facts = Facts([eq((H // 16) % 2, 1)])
    assert facts.simplify((H + 16) // 32) is H // 32 + 1
    assert facts.decide(ne(H % 64, 3)) is True
    assert facts.decide(eq(H % 64, 17)) is None


def test_remainders_that_never_meet_are_a_contradiction():
    with pytest.raises(Contradiction):
        Facts([H % 8 <= 1, eq(H % 12, 3)])


def test_products_of_known_multiples_compare_and_divide():
    height, width = (H + 3) // 4, (W + 3) // 4
    facts = Facts([eq(height % 8, 0), eq(width % 8, 0)])
    assert facts.decide(eq(64 * (height // 8) * (width // 8), height * width)) is True
    assert facts.simplify((B * (height // 2) * width) // (height * (width // 8))) is 4 * B


def test_products_of_declared_multiples_compare_and_divide():
    m, n = Dim("m", multiple_of=8), Dim("n", multiple_of=8)
    assert eq(m * (n // 8), (m // 2) * (n // 4))
    assert (B * m * (n // 8)) // ((m // 4) * (n // 4)) is 2 * B


def test_what_follows_from_remainders_agrees_with_python_ints():
    rng = programs.generator("remainders")

    def quotient(name):
        return f"(({name} + {rng.randrange(4)}) // {rng.choice([1, 2, 3, 4, 8])})"

    def periodic(name):
        rest = f"{quotient(name)} % {rng.choice([2, 3, 4, 6])}"
        return rng.choice([f"eq({rest}, 0)", f"eq({rest}, 0)", f"ne({rest}, 1)", f"({rest} >= {rng.randint(1, 3)})"])

    def product():
        return f"({rng.choice([1, 2, 4, 6])} * {quotient('A')} * {quotient('D')})"

    for _ in range(60 * programs.SCALE):
        given = [periodic(name) for name in rng.choices("AD", k=rng.randint(1, 4))]
        points = [{"A": rng.randrange(200), "D": 4 * rng.randint(1, 50)} for _ in range(80)]
        points = [sizes for sizes in points if all(programs.run(source, sizes) for source in given)][:8]
        if not points:
            continue
        facts = Facts([all_of([programs.run(source, programs.DIMS)]) for source in given])
        asked = [periodic("A"), quotient("A"), f"eq({product()}, {product()})", f"{product()} % 8"]
        for source in [*asked, f"{product()} // {product()}", f"{product()} % {quotient('A')}"]:
            formula = programs.run(source, programs.DIMS)
            simple = facts.reduce(formula) if isinstance(formula, Cond) else facts.simplify(formula)
            for sizes in points:
                if (value := programs.run(source, sizes)) is not None:
                    value = bool(value) if isinstance(value, Cond) else value
                    assert evaluate(simple, sizes) == value, f"given {given}, {source} became {simple}, at {sizes}"
