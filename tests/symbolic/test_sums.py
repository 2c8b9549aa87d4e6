import itertools

import pytest

from symbolic import dims, evaluate

H, W = dims("H W")


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (H + (7 - H % 7) % 7, "7*((H + 6) // 7)"),
        (H + -H % 7, "7*((H + 6) // 7)"),
        (H + H % 2, "2*((H + 1) // 2)"),
        (H - H % 8, "8*(H // 8)"),
        (H + 7 - H % 7, "7*(H // 7) + 7"),
        (H + (W - H % W) % W, "-W*((-H) // W)"),
        (H // 2 + (H + 1) // 2, "H"),
    ],
)
def test_padding_is_a_multiple_of_a_quotient(size, text):
    assert str(size) == text


def test_padded_windows_are_one_term():
    height, width = H + -H % 7, W + -W % 7
    assert (height * width) // 49 is ((H + 6) // 7) * ((W + 6) // 7)
    assert height % 7 == 0


def test_a_remainder_beside_its_operand_agrees_with_python_for_every_sign():
    for scale, own, inner, k, d in itertools.product((-2, 1), (-2, -1, 1, 8), (-1, 1, 2), (-1, 0, 3), (-7, -2, 2, 7)):
        formula = scale * own * (H - 9) + scale * ((inner * (H - 9) + k) % d)
        for n in range(-8, 9):
            assert evaluate(formula, {"H": n + 9}) == scale * own * n + scale * ((inner * n + k) % d), formula
