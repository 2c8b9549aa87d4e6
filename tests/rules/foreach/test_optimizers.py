import pytest
import torch

from meta_kernels import ShapeError, infer
from symbolic import dims
from tests.harness import T, bf16, call, f16, f64, matches_eager
from tests.harness.checks import run

ADAM = {"beta1": 0.9, "beta2": 0.99, "weight_decay": 0.0, "eps": 1e-8, "amsgrad": False, "maximize": False}
SGD = {"weight_decay": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False, "is_first_step": False}
ADAGRAD = {"lr_decay": 0.0, "weight_decay": 0.0, "eps": 1e-8, "maximize": False}
XS, STEPS = [T(2, 3), T(4)], [T(), T()]


def G(*shape, **options):
    return T(*shape, device="cuda", **options)


def adam(parameter, grad=None, state=None, step=None, lr=0.1, **options):
    """One parameter's step, in place. What is left out matches the parameter."""
    lists = [parameter], [grad or parameter], *[[state or parameter]] * 2, [], [step or T(device=parameter.device)]
    name = "_fused_adam_" if isinstance(lr, float) else "_fused_adam_.tensor_lr"
    return call(name, *lists, lr=lr, **ADAM, **options).trusting()


STEP_ARGUMENTS = [
    ("adam", (XS, XS, XS, XS, [], STEPS), ADAM),
    ("adamw", (XS, XS, XS, XS, XS, STEPS), ADAM | {"amsgrad": True}),
    ("sgd", (XS, XS, []), SGD | {"momentum": 0.0}),
    ("sgd", (XS, XS, XS), SGD | {"momentum": 0.9}),
    ("adagrad", (XS, XS, XS, STEPS), ADAGRAD),
]
CALLS = [
    *(
        call(f"_fused_{name}{form}.{overload}", *lists, lr=lr, **options).trusting()
        for name, lists, options in STEP_ARGUMENTS
        for form in ("", "_")
        for overload, lr in (("default", 0.1), ("tensor_lr", T()))
    ),
    call("_fused_adam_", XS, XS, XS, XS, XS, STEPS, lr=0.1, **ADAM).trusting(),
    call("_fused_adam_", XS, XS[:1], XS, XS, [], STEPS, lr=0.1, **ADAM).without("cuda"),  # CUDA reads past the end
    call("_fused_sgd_", XS, XS, XS, lr=0.1, momentum=0.0, **SGD),
    call("_fused_sgd_", XS, XS, [], lr=0.1, momentum=0.9, **SGD),
    call("_fused_sgd_", XS, XS, XS, lr=0.1, momentum=-0.9, **SGD).trusting(),
    adam(T(2, 3), grad=T(2, 3, order=(1, 0))),
    adam(T(2, 3), state=T(2, 3, dtype=bf16)),
    adam(T(2, 3), state=T(2, 3, dtype=f16)),
    adam(T(2, 3), step=T(2)),
    adam(T(2, 3), lr=T(1, dtype=f64)),
    adam(T(2, 3), lr=T(2)),
    adam(T(2, 3), grad_scale=T(), found_inf=T(1)),
    adam(T(2, 3), grad_scale=T(dtype=f64)),
    adam(G(2, 3), lr=T(1, dtype=f64)),
    adam(G(2, 3), step=T()),
    adam(G(2, 3), grad=G(3, 2)),
    adam(T(2, 3), lr=G()),
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (adam(T(4), grad=T(2)), r"at index 0: grads must have shape \[4\]"),
        (adam(G(4), step=T(), lr=T()), "self is on cuda:0 and state_steps is on cpu"),
        (adam(G(4), grad_scale=T()), r"self\[0\] is on cuda:0 and grad_scale is on cpu"),
        (adam(G(4), found_inf=G(0)), "found_inf cannot be empty"),
    ],
)
def test_what_would_read_the_wrong_memory_is_refused(step, message):
    with pytest.raises(ShapeError, match=message):
        infer(step.op, *step.args, **step.kwargs)


def test_cuda_takes_a_transposed_gradient_only_where_a_size_is_one():
    N, M = dims("N M")
    step = adam(G(N, M), grad=G(N, M, order=(1, 0)))
    report = run(step, step.tensors)
    assert not report.guards
    assert [report.holds({"N": n, "M": m}) for n, m in ((1, 5), (5, 1), (5, 5))] == [True, True, False]


def test_the_functional_form_returns_every_list_that_the_step_writes():
    (N,) = dims("N")
    xs = [G(N, 3)]
    assert infer(torch.ops.aten._fused_sgd.default, xs, xs, [], lr=0.1, momentum=0.0, **SGD) == (xs, xs, [])
