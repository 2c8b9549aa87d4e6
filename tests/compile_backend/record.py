"""Counts the kernels that CUDA launches for each program, in eager and compiled, and writes launches.json.

Usage: python -m tests.compile_backend.record    with a CUDA build of torch, on a stand-in runtime that counts launches
"""

import ctypes
import json
from pathlib import Path

import torch

from compile_backend import explain, meta_eager
from meta_kernels import TensorSpec

TABLE = Path(__file__).with_name("launches.json")
SCALAR = TensorSpec(())


def members(count, *dtypes, size=8):
    return [
        TensorSpec((size + at % 3, 4), (dtypes or [torch.float32])[at % max(len(dtypes), 1)], "cuda")
        for at in range(count)
    ]


def divide(xs, scale):
    torch._foreach_div_(xs, scale)


def momentum(params, grads, buffers, lr):
    for p, g, m in zip(params, grads, buffers, strict=True):
        m.mul_(0.9).add_(g)
        p -= lr * m


def momentum_by_alpha(params, grads, buffers, lr):
    for p, g, m in zip(params, grads, buffers, strict=True):
        m.mul_(0.9).add_(g, alpha=0.1)
        p.data.add_(m, alpha=-lr)


def adam(params, grads, means, squares, lr):
    for p, g, m, v in zip(params, grads, means, squares, strict=True):
        m.lerp_(g, 0.1)
        v.mul_(0.99).addcmul_(g, g, value=0.01)
        p.addcdiv_(m, v.sqrt() + 1e-8, value=-lr)


def clip(grads):
    total = torch.stack(torch._foreach_norm(grads)).norm()
    scale = (1 / total).clamp(max=1)
    for g in grads:
        g.mul_(scale)


def average(means, params):
    torch._foreach_lerp_(means, params, 0.01)


def double(xs):
    return [x * 2 for x in xs]


PROGRAMS = {
    "_foreach_div_, 200 tensors of two dtypes": (divide, members(200, torch.float32, torch.float16), SCALAR),
    "momentum, 100 parameters": (momentum, *[members(100)] * 3, SCALAR),
    "momentum by alpha, 20 parameters": (momentum_by_alpha, *[members(20)] * 3, SCALAR),
    "momentum with a CUDA rate, 20 parameters": (momentum, *[members(20)] * 3, TensorSpec((), device="cuda")),
    "Adam by hand, 20 parameters of two dtypes": (adam, *[members(20, torch.float32, torch.bfloat16)] * 4, SCALAR),
    "clipping, 20 gradients": (clip, members(20)),
    "_foreach_lerp_, 20 tensors": (average, members(20), members(20)),
    "two very large tensors": (double, members(2, torch.float16, size=1 << 23)),
}
# Dynamo cannot capture LBFGS, SparseAdam or Adafactor.
KINDS = "Adam AdamW SGD Adadelta Adagrad Adamax ASGD NAdam RAdam RMSprop Rprop"
OPTIMIZERS = {
    f"{name}, foreach={foreach}": (name, {"foreach": foreach} | ({"momentum": 0.9} if name == "SGD" else {}))
    for name in KINDS.split()
    for foreach in (True, False)
} | {
    "SGD, a CPU tensor as the rate": ("SGD", {"momentum": 0.9, "lr": torch.tensor(0.1)}),
    "AdamW, a CPU tensor as the rate": ("AdamW", {"lr": torch.tensor(0.1), "amsgrad": True, "maximize": True}),
    "Muon": ("Muon", {}),
}


def planned_calls(fn, *specs):
    """The foreach calls in the code, which ties the counts to today's plan."""
    code = explain(fn, *specs).partition("Code:")[2]
    return [part.partition("(")[0] for part in code.split("= torch._foreach_")[1:]]


def real(spec):
    if isinstance(spec, list):
        return list(map(real, spec))
    return torch.ones(spec.shape, dtype=spec.dtype, device=spec.device)


def launches(fn, *args):
    count = ctypes.CDLL(None).dry_run_launches
    for _ in range(7):  # RAdam's first steps are of another kind.
        fn(*args)
    before = count()
    fn(*args)
    return count() - before


def counts(make_call):
    found = {"eager": launches(*make_call())}
    for name, backend in (("dynamo", "eager"), ("meta_eager", meta_eager)):
        torch.compiler.reset()
        fn, *args = make_call()
        found[name] = launches(torch.compile(fn, backend=backend), *args)
    return found


def optimizer_step(kind, options):
    params = [torch.nn.Parameter(x) for x in real(members(100))]
    for p in params:
        p.grad = torch.ones_like(p)
    optimizer = getattr(torch.optim, kind)(params, **options)
    return (lambda: optimizer.step(),)


if __name__ == "__main__":
    rows = {}
    for name, (fn, *specs) in PROGRAMS.items():
        rows[name] = counts(lambda fn=fn, specs=specs: (fn, *real(specs))) | {"calls": planned_calls(fn, *specs)}
    for name, setting in OPTIMIZERS.items():
        rows[name] = counts(lambda setting=setting: optimizer_step(*setting))
    lines = [f" {json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items()]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(TABLE.read_text())
