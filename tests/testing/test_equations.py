import itertools

from meta_kernels.testing.equations import solved
from symbolic import dims, eq, evaluate
from symbolic.conditions import all_of
from tests.symbolic import programs

H, W = dims("H W")


def test_a_solved_equation_has_the_same_truth_at_every_size():
    rng = programs.generator("equations")
    changed = 0
    for _ in range(10 * programs.SCALE):
        factors = [f"({rng.choice([-2, 1, 1, 3])} * ({n} // {rng.randint(1, 4)}) + {rng.randint(-5, 2)})" for n in "HW"]
        source = f"{' * '.join(factors)} - {rng.randint(-9, 16)}"
        equation = all_of([eq(eval(source, {"H": H, "W": W}), 0)])
        cases = solved(equation, [], lambda *conditions: False)
        changed += cases is not equation
        for height, width in itertools.product(range(1, 24), repeat=2):
            sizes = {"H": height, "W": width}
            assert evaluate(cases, sizes) == (eval(source, {}, sizes) == 0), f"{source} became {cases}, at {sizes}"
    assert changed > 3 * programs.SCALE
