import itertools

import pytest

from symbolic import Dim, Facts, dims, eq, evaluate
from tests.symbolic import programs

B, H, W = dims("B H W")


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (eq(96 * B * H * W, 96 * 49 * B * (H // 7) * (W // 7)), "H % 7 == 0 and W % 7 == 0"),
        (eq(H * W, 64 * ((H + 7) // 8) * ((W + 7) // 8)), "H % 8 == 0 and W % 8 == 0"),
        (eq((H // 4 + 1) * W, 4 * (H // 8 + 1) * ((W + 1) // 2)), "H % 8 >= 4 and W % 2 == 0"),
    ],
)
def test_whole_windows_need_each_side_to_be_a_multiple(condition, text):
    assert str(condition) == text


def test_equal_products_divide_alike():
    facts = Facts([eq((H // 16) * (W // 16), 196)])
    assert facts.simplify((196 * B) // ((H // 16) * (W // 16))) is B


def test_equations_between_products_agree_with_python_ints():
    rng = programs.generator("pairs")
    symbols = {"H": Dim("H", min=0), "W": W}
    split = 0
    for _ in range(40 * programs.SCALE):
        left, right = [], []
        for name in "HW":
            side, d = (
                f"(({name} + {rng.randrange(3)}) // {rng.randint(1, 3)} + {rng.randint(-1, 1)})",
                rng.randint(1, 4),
            )
            left.append(side)
            right.append(f"{rng.choice([d, d, d, d + 1])} * (({side} + {rng.choice([0, 0, 1, d - 1])}) // {d})")
        a, b = " * ".join(left), " * ".join(right)
        condition = eq(eval(a, {}, symbols), eval(b, {}, symbols))
        split += " and " in str(condition)
        is_equal = compile(f"{a} == {b}", "", "eval")
        for height, width in itertools.product(range(13), range(1, 13)):
            sizes = {"H": height, "W": width}
            assert evaluate(condition, sizes) == eval(is_equal, {}, sizes), f"{a} == {b} became {condition}, at {sizes}"
    assert split > programs.SCALE
