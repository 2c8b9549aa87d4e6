import copy
import math
import pickle
import subprocess
import sys

import pytest

from symbolic import Dim, Expr, TooComplex, Undecided, dims, evaluate, maximum, minimum
from symbolic.bounds import STATIC, bounds
from tests.symbolic import programs

B, S, H = dims("B S H")


def test_rewrites_bounds_proofs_and_printing_agree_with_python_ints():
    rng = programs.generator("expressions")
    for _ in range(1000 * programs.SCALE):
        source = programs.expression(rng, rng.randint(1, 4))
        formula = programs.run(source, programs.DIMS)
        for _ in range(8):
            sizes = programs.point(rng)
            if (value := programs.run(source, sizes)) is not None:
                case = f"{source} became {formula}, at {sizes}"
                assert evaluate(formula, sizes) == value, case
                assert bounds(formula)[0] <= value <= bounds(formula)[1], case
                assert value >= 0 or not STATIC.is_nonnegative(formula), case
                assert value <= 0 or not STATIC.is_nonnegative(-formula), case
                assert programs.run(str(formula), sizes) == value, case


def test_equal_formulas_are_one_object():
    assert (B * S * 768) // (S * 64) is 12 * B
    assert (B + S) * (B - S) is B * B - S * S
    assert (B * S + B + S + 1) // (S + 1) is B + 1
    assert divmod(B * S - 1, S) == (B - 1, S - 1)
    assert -(-S // 8) is (S + 7) // 8
    assert minimum(S, 9, B) is minimum(B, minimum(9, S))
    assert len({S + 1, 1 + S, Dim("S") + 1}) == 1


def test_a_known_size_is_an_int():
    assert [type(n) for n in (S - S, S * 0, (4 * S) % 2, maximum(S, 0) - S, Dim("T", max=7) // 8)] == [int] * 5


def test_five_strided_convolutions_fold():
    size = H
    for _ in range(5):
        size = (size + 2 - 3) // 2 + 1
    assert size == (H - 1) // 32 + 1


def test_clamped_steps_fold():
    size = S
    for _ in range(100):
        size = maximum(size - 1, 0)
    assert size == maximum(S - 100, 0)


def test_a_negative_divisor_does_not_merge_with_an_inner_one():
    assert evaluate((S // 2) // -3, {"S": 7}) == (7 // 2) // -3 != 7 // -6


def test_a_declared_multiple_divides():
    n = Dim("n", multiple_of=8)
    assert (n % 4, 8 * (n // 8), (n + 3) % 8) == (0, n, 3)


def test_copies_and_pickles_keep_identity():
    formula = minimum((S + 1) // 2, B % 3) * H - 4
    assert copy.deepcopy(formula) is formula
    assert pickle.loads(pickle.dumps(formula)) is formula
    assert pickle.loads(pickle.dumps((formula > 2) | (B < 5))) is (formula > 2) | (B < 5)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Dim("S", min=5, max=4), ValueError, "contradictory bounds"),
        (lambda: Dim("S", max=7, multiple_of=8), ValueError, "no multiple of 8"),
        (lambda: Dim("S", min=-1), ValueError, "min >= 0"),
        (lambda: Dim("S", max=2.5), TypeError, "max must be an int"),
        (lambda: Dim("two words"), ValueError, "identifier"),
        (lambda: evaluate(S + B, {"S": 1}), KeyError, "B"),
        (lambda: evaluate(S, {"S": 1.5}), TypeError, "must be an int"),
        (lambda: S // 0, ZeroDivisionError, "S"),
        (lambda: int(S), Undecided, "no single value"),
    ],
)
def test_bad_input(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize(
    "grow",
    [lambda x, n: x * x, lambda x, n: x * (Dim(f"d{n}") + 1), lambda x, n: (9 * x + B) // 10, lambda x, n: 3 * x],
)
def test_an_expression_that_keeps_growing_is_refused(grow):
    formula = S + 1
    with pytest.raises(TooComplex, match="limit"):
        for step in range(2000):
            formula = grow(formula, step)


def test_exact_float_arithmetic_stays_a_formula():
    assert (math.floor(S * 0.5), math.floor(S * 2.0), math.ceil(S / 3)) == (S // 2, 2 * S, (S + 2) // 3)
    assert isinstance(math.floor(S / 7), Expr)


@pytest.mark.parametrize("make", [lambda: S * 0.1, lambda: S / 3 * 3, lambda: S**0.5])
def test_inexact_float_arithmetic_needs_the_size(make):
    with pytest.raises(Undecided):
        math.floor(make())


def test_importing_loads_neither_torch_nor_sympy():
    code = "import sys, symbolic; print(sorted({'torch', 'sympy', 'z3'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
