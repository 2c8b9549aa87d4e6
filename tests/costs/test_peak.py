"""The formula of the peak, against running sums of plain ints."""

import random
from itertools import accumulate

import pytest

from meta_kernels.costs.bounding import largest_value
from meta_kernels.costs.peak import peak_formula
from symbolic import Facts, dims, eq, evaluate, maximum, minimum, ne
from symbolic.expr import Unknown

B, S = dims("B S")
TERMS = [1, B, S, B * S, B * S * S, B * ((S + 7) // 8), B * (S // 2), (S - 1) * B, S * minimum(B - 1, 1)]
TERMS += [minimum(B * S // 100, 1) * maximum(S // 16, minimum(B, 9)), S % 8 * B]


@pytest.mark.parametrize("seed", range(40))
def test_it_is_the_greatest_running_sum(seed):
    rng = random.Random(seed)
    sizes = [rng.choice(TERMS) * rng.choice([1, 3, 64, 5000]) for _ in range(12)]
    changes, alive = [], []
    for _ in range(60):
        if alive and rng.random() < 0.5:
            changes.append(~alive.pop(rng.randrange(len(alive))))
        else:
            alive.append(rng.randrange(len(sizes)))
            changes.append(alive[-1])
    peak = peak_formula(sizes, changes, Facts(), [B - 1])
    for _ in range(40):
        point = {name: rng.choice([1, 2, int(2 ** rng.uniform(0, 14))]) for name in "BS"}
        signed = [evaluate(sizes[n], point) if n >= 0 else -evaluate(sizes[~n], point) for n in changes]
        assert evaluate(peak, point) == max(accumulate(signed)), point


def test_a_stack_of_equal_layers_leaves_its_two_ends():
    activation, gradient, layers = 0, 1, 50
    changes = [activation] * layers + [gradient, ~activation] * layers
    assert peak_formula([8 * B, 1000], changes, Facts(), []) == maximum(400 * B + 1000, 8 * B + 50_000)


def test_a_size_that_values_decide_is_bounded_from_above():
    picked = Unknown("u0", 0, B)
    assert largest_value(4 * picked * S) == 4 * B * S
    assert largest_value(B - picked) == B
    assert largest_value((picked + 1) // 2) == (B + 1) // 2
    assert largest_value(B - picked, {picked: 1}) == B - 1


def test_a_case_that_only_two_guards_together_rule_out_is_left_out():
    facts = Facts([ne(B, 1) | ne(S, 1), ne(B, 1) | eq(S, 1)])
    assert evaluate(peak_formula([B, S], [0, 1, ~0, ~1], facts, [B - 1]), {"B": 2, "S": 3}) == 5
