import math

import pytest
import sympy
import torch
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy import functions

from symbolic import Dim, dims, eq, evaluate, from_symint, from_sympy, maximum, to_sympy
from symbolic.interop import size_from_sympy
from tests.symbolic import programs

B, S = dims("B S")


@pytest.mark.parametrize("torch_functions", [False, True])
def test_round_trip_keeps_the_value(torch_functions):
    rng = programs.generator("sympy")
    for _ in range(25 * programs.SCALE):
        source = rng.choice([programs.expression, programs.condition])(rng, 2)
        sizes = programs.point(rng)
        if (value := programs.run(source, sizes)) is not None:
            converted = to_sympy(programs.run(source, programs.DIMS), torch_functions=torch_functions)
            value = value if type(value) is int else bool(value)
            assert converted.subs({s: sizes[s.name] for s in converted.free_symbols}) == value, source
            assert evaluate(from_sympy(converted, programs.DIMS), sizes) == value, source


def test_torchs_functions():
    s = sympy.Symbol("S", integer=True, positive=True)
    assert from_sympy(functions.CeilDiv(s, 4)) == (S + 3) // 4
    assert from_sympy(functions.ModularIndexing(s, 2, 3)) == S // 2 % 3
    assert from_sympy(functions.FloorToInt(functions.IntTrueDiv(s, 2))) == S // 2
    assert from_sympy(sympy.Eq(functions.PythonMod(s, 8), 0)) is eq(S % 8, 0)


def test_a_symint_keeps_its_range():
    env = ShapeEnv()
    symbol = env.create_symbol(10, torch._dynamo.source.ConstantSource("n"), DimDynamic.DYNAMIC)
    size = env.create_symintnode(symbol, hint=10)
    n = Dim(symbol.name, min=2)
    assert from_symint(torch.sym_max(size // 3, 2) + math.floor(size * 0.5)) == maximum(n // 3, 2) + n // 2


def test_parts_that_are_not_integer_arithmetic_go_to_a_callback():
    s = sympy.Symbol("S", integer=True, positive=True)
    rounded = functions.TruncToInt(1.7 * s)
    meanings = {s: S, rounded: B}
    assert size_from_sympy(functions.FloorDiv(s + rounded, 2) + s**2, meanings.__getitem__, {}) is (S + B) // 2 + S * S


def test_a_formula_that_is_not_integer_is_refused():
    with pytest.raises(ValueError, match="sin"):
        from_sympy(sympy.sin(sympy.Symbol("x")))
