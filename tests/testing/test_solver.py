import itertools
import operator

import pytest

from meta_kernels.testing import solver
from meta_kernels.testing.smt import Problem
from symbolic import Dim, dims, eq, maximum, minimum, ne
from symbolic.expr import Unknown

A, B = dims("A B")


@pytest.mark.parametrize("operation", [operator.floordiv, operator.mod, minimum, maximum])
def test_z3_computes_as_python_does_for_every_sign(operation):
    formula = operation(A - 8, B - 4)
    for a, b in itertools.product((1, 2, 8, 13), (1, 2, 6, 7)):
        at, value = [eq(A, a), eq(B, b)], operation(a - 8, b - 4)
        assert Problem([*at, eq(formula, value)]).solve() == {A: a, B: b}
        assert Problem([*at, ne(formula, value)]).solve() is None


def test_the_smallest_sizes():
    C = Dim("C", min=5, multiple_of=4)
    assert solver.smallest([], [A, C]) == {A: 1, C: 8}
    assert solver.smallest([C > 1000], [C]) == {C: 1004}
    assert solver.smallest([eq(A % 97, 13), A > 10**9], [A]) == {A: 10**9 + (13 - 10**9) % 97}
    assert sorted(solver.smallest([eq(A * B, 391)], [A, B]).values()) == [17, 23]


def test_what_only_z3_rules_out():
    assert solver.is_ruled_out([eq(A % 6, 1), eq(A % 4, 2)])
    assert not solver.is_ruled_out([eq(A % 601, 1), eq(A % 4, 2)])


def test_a_value_keeps_its_limit():
    count = Unknown("u0", 0, A)
    assert solver.is_ruled_out([count > 10, A <= 10])
    assert not solver.is_ruled_out([count > 10])


def test_a_long_chain_of_value_dependent_sizes_needs_no_recursion():
    size = first = Dim("N")
    for at in range(400):
        size = Unknown(f"u{at}", 0, size, "a mask")
    assert Problem([size >= 3, first <= 3]).solve()[first] == 3
    assert Problem([size >= 3, first <= 2]).solve() is None


def test_quotients_inside_products_are_compared_at_each_remainder():
    differs = ne(A * (B // 16) + A, (A // 4) * (B // 4) + A // 4)  # as in the padded windows of Swin
    assert solver._is_empty_at_each_remainder((eq(A % 4, 0), B % 16 >= 12, differs), [A, B])
    assert not solver._is_empty_at_each_remainder((eq(A % 4, 0), B % 16 >= 11, differs), [A, B])
    low = Dim("A", min=7)
    assert not solver._is_empty_at_each_remainder((eq(low // 4, 1),), [low])
