import operator

import torch

from meta_kernels import propagate
from symbolic import dims
from tests.harness import T, bf16, boolean, c64, call, f16, f64, i32, i64, matches_eager, u8

aten = torch.ops.aten

ON = {"device": torch.device("cpu")}
ANY = {"generator": None}
KEY = T(2, dtype=torch.uint64, device="cuda")
SAMPLES = T(3, 4, device="cuda")

CALLS = [
    *[call(name, [2, 3], dtype=dtype, **ON) for name in ("rand", "randn") for dtype in (None, i32, c64)],
    *[call(f"{name}.generator", [2, 3], **ANY, **ON) for name in ("rand", "randn")],
    *[call(name, T(2, 3)) for name in ("rand_like", "randn_like", "uniform", "normal_functional", "random")],
    *[call(f"{name}.generator", T(2, 3), **ANY) for name in ("rand_like", "randn_like")],
    *[call(name, T(2, 3)) for name in ("cauchy", "exponential", "log_normal", "bernoulli", "poisson")],
    *[call(name, T(0, dtype=i32)) for name in ("cauchy", "exponential", "log_normal", "uniform", "normal_functional")],
    *[call(name, T(2), 1.0, -1.0) for name in ("uniform", "normal_functional", "cauchy", "log_normal")],
    call("uniform", T(2), -6e4, 6e4),
    call("exponential", T(2), 0.0),
    *[call(name, T(2, 3), p) for name in ("geometric", "bernoulli.p") for p in (0.5, 1.0, 1.5)],
    call("normal.float_float", 0.0, 1.0, [2, 3], **ON),
    call("normal.Tensor_float", T(2, 3), 2.0),
    call("normal.Tensor_float_out", T(3), 2.0, out=T(2, 3)),
    # Eager reads std to check its sign, which a dry run cannot.
    call("normal.float_Tensor", 1.0, T(2, 3)).without("cuda"),
    call("normal.float_Tensor_out", 1.0, T(2, 3), out=T(0)).without("cuda"),
    # These read std too.
    call("normal.Tensor_Tensor", T(2, 1), T(3)).without("cuda"),
    call("normal.Tensor_Tensor_out", T(2, 1), T(3), out=T(0, dtype=f64)).without("cuda"),
    call("random.to", T(2, 3), 200),
    *[call("random.from", T(2, 3), -1, high) for high in (None, 5)],
    call("randint", 5, [2, 3], **ON),
    call("randint.generator", 5, [2, 3], **ANY, **ON),
    call("randint.low", 2, 5, [2, 3], dtype=f16, **ON),
    call("randint.low_generator", 2, 5, [2, 3], **ANY, **ON),
    call("randint_like", T(2, 3), 2),
    call("randint_like.generator", T(2, 3), 5, **ANY),
    call("randint_like.low_dtype", T(2, 3), 2, 5),
    call("randint_like.low_generator_dtype", T(2, 3), 2, 5, **ANY),
    call("randint_like.Tensor", T(2, 3), torch.tensor(2)).without("cuda"),  # high is read
    # A dry run cannot read high.
    *[call("randint_like.Tensor_generator", T(2, 3), torch.tensor(high), **ANY).without("cuda") for high in (2, [2])],
    *[call("randperm", 300, dtype=dtype, **ON) for dtype in (None, u8, bf16, boolean)],
    call("randperm.generator", 2050, dtype=f16, **ANY, **ON),
    call("bernoulli.Tensor", T(2, 3), T(3)),
    call("bernoulli.out", T(2, 3), out=T(0, dtype=i64)),
    *[call("multinomial", T(2, 5), 6, replacement) for replacement in (True, False)],
    call("multinomial", T(5), 2),
    *[call(name, T(2, 3)) for name in ("_standard_gamma", "_sample_dirichlet")],
    *[call(name, x, T(2, 3)) for name in ("_standard_gamma_grad", "binomial") for x in (T(2, 3), T(3))],
    call("_dirichlet_grad", T(2, 3), T(2, 3), T(2, 3)),
    *[
        call(name, key, 3)
        for name in ("_philox_key_split", "_philox_key_fold_in")
        for key in (T(2, dtype=torch.uint64), KEY, T(4, 2, dtype=torch.uint64, device="cuda"))
    ],
    *[
        call(name, SAMPLES, key)
        for name in ("_philox_normal", "_philox_uniform")
        for key in (KEY, T(3, 1, 2, dtype=torch.uint64, device="cuda"))
    ],
    *[call(name, T(3, 4), T(3, 1, 2, dtype=torch.uint64)) for name in ("_philox_normal", "_philox_uniform")],
    call("_philox_key_fold_in.Tensor", T(3, 2, dtype=torch.uint64), T(dtype=torch.uint64)),
    call("_philox_uniform.Tensor", T(3, 4), T(2, dtype=torch.uint64), T(4), T()),
    *[
        call("_philox_randint", T(3, 4, dtype=dtype), T(2, dtype=torch.uint64), *ends)
        for dtype in (torch.int32, torch.int64)
        for ends in ((), (2, 7), (5, 5), (5,), (0, 2**30), (0, 2**28 + 1))
    ],
]
test_eager = matches_eager(CALLS)


def test_a_parameter_made_from_a_size_does_not_pin_it():
    (N,) = dims("N")
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    std = graph.call_function(operator.pow, (graph.call_function(aten.sym_size.int, (x, 0)), -0.5))
    graph.output(graph.call_function(aten.normal_.default, (x, 0.0, std)))
    assert not propagate(graph, T(N)).guards
