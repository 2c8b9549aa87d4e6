from symbolic import Dim, dims, eq, evaluate
from symbolic.printing import Names
from tests.symbolic import programs

B, S = dims("B S")


def dropped(count, size=S):
    for _ in range(count):
        size = size - size // 10
    return size


def test_a_short_formula_is_written_in_full():
    assert str(B * dropped(1)) == "B*(S - S // 10)"
    assert str(dropped(2)) == "S - S // 10 - (S - S // 10) // 10"


def test_a_long_formula_names_its_parts():
    assert str(dropped(4)) == "(t1 := S - S // 10, t2 := t1 - t1 // 10, t3 := t2 - t2 // 10, t3 - t3 // 10)[-1]"


def test_a_product_of_quotients_is_written_as_its_factors():
    height, width = B // 4 - 3, S // 4 - 3
    assert str(16 * height * width + 1) == "16*(B // 4 - 3)*(S // 4 - 3) + 1"
    assert str(eq(height * width, 16)) == "(B // 4 - 3)*(S // 4 - 3) == 16"


def test_two_bounds_on_one_formula_are_a_range():
    assert str((S >= 28) & (B >= 2) & (S <= 31)) == "B >= 2 and 28 <= S <= 31"
    assert str(((S >= 100) & (S <= 101)) | ((S >= 8) & (S <= 9))) == "8 <= S <= 9 or 100 <= S <= 101"


def test_factored_products_read_back_as_the_same_value():
    rng = programs.generator("products")
    for _ in range(100 * programs.SCALE):
        factors = [f"({rng.randint(-3, 3)} * {programs.expression(rng, 1)} + {programs.constant(rng)})" for _ in "abc"]
        source = f"({rng.choice('ABD')} // 2 + 1) * {' * '.join(factors[: rng.randint(1, 3)])} + {rng.randint(-9, 9)}"
        sizes = programs.point(rng)
        if (value := programs.run(source, sizes)) is not None:
            formula = programs.run(source, programs.DIMS)
            assert programs.run(str(formula), sizes) == evaluate(formula, sizes) == value, source
            assert programs.run(str(formula >= 5), sizes) == (value >= 5), source


def test_a_name_is_never_a_dimensions():
    assert eval(str(dropped(5, Dim("t2"))), {"t2": 1000}) == 592


def test_formulas_in_one_block_share_their_names():
    with Names() as names:
        texts = [str(dropped(4)), str(B * dropped(4)), str(dropped(5))]
    assert texts == ["t3 - t3 // 10", "B*t4", "t4 - t4 // 10"]
    assert list(names.definitions.items())[::3] == [("t1", "S - S // 10"), ("t4", "t3 - t3 // 10")]
