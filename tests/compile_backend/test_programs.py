"""Seeded random loops over lists of tensors, with views, writes and random ops, against eager."""

import random

import pytest
import torch

from compile_backend import host_scalars
from tests.compile_backend.helpers import Watched, assert_same, tensors
from tests.harness.checks import COUNT

WIDTH = 5
FRESH = [
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {n}", "{n} * {a}", "{n} - {a}", "{a} / {n}", "{n} / ({a}.abs() + 1)",
    "{a} * s", "s * {a}", "{a} + s", "{a} * -s", "s - {a}", "{a}.sin()", "-{a}", "torch.tanh({a})", "{a}.square()",
    "{a}.clamp(min={n})", "torch.maximum({a}, {b})", "torch.add({a}, {b}, alpha={n})", "{a}.lerp({b}, 0.25)",
    "torch.addcmul({a}, {b}, {b}, value={n})", "{a} * {b}.sum()", "{a} + {b}[0]", "torch.rand_like({a})", "{a}.clone()",
    "{a} @ {b}.tanh()", "2 ** {a}.sin()", "torch._foreach_neg([{a}, {b}])[1]", "torch.nn.functional.gelu({a})",
]  # fmt: skip
VIEWS = [
    "{a}.t()", "{a}[:]", "{a}.T", "{a}.contiguous()", "{a}.reshape(-1).reshape(3, 3)", "{a}.float()", "{a}.detach()",
    "{a}[None].unbind()[0]", "{a}.mul_(0.5)", "torch.dropout({a}, 0.0, False)", "{a}.type_as({b})",
]  # fmt: skip
WRITES = [
    "{a}.mul_({n})", "{a}.add_({b} * 1)", "{a} -= {b}.sin()", "{a}.mul_(s)", "{a}.copy_({b} + 0)", "{a}.neg_()",
    "{a}[0] = {n}", "{a}[1].add_({n})", "{a}.add_({b}.cos(), alpha=-s)",
    "{a}.addcmul_({b}.sin(), {b}.cos(), value={n})",
    "{a}.clamp_(-1, 1)", "{a}.uniform_()", "s.mul_(0.9)", "torch._foreach_mul_([{a}], {n})", "{a}.data.div_({n})",
    "torch.neg({b} + 1, out={a})", "torch.nn.functional.relu({a}, True)", "{a}.zero_()",
]  # fmt: skip


def program(seed):
    rng = random.Random(seed)
    lists, lines = ["x", "y"], []
    for _ in range(2):
        body = []
        for _ in range(rng.randint(2, 4)):
            kind = rng.choice([FRESH, FRESH, VIEWS, WRITES, WRITES])
            name = None if kind is WRITES else f"v{len(lists)}"
            # An operand from an earlier turn of the loop ties the turns together.
            shift = rng.choice([0, 0, 0, 1])
            body.append((name, rng.choice(kind), rng.choice(lists), rng.choice(lists), shift, rng.random() < 0.3))
            lists += [name] if name else []
        for at in range(WIDTH):
            for name, form, a, b, shift, varies in body:
                text = form.format(a=f"{a}_{at}", b=f"{b}_{max(at - shift, 0)}", n=0.5 + at * varies)
                lines.append(f"{name}_{at} = {text}" if name else text)
    names = [", ".join(f"{name}_{at}" for at in range(WIDTH)) for name in lists]
    lines = [f"{names[0]} = x", f"{names[1]} = y", *lines, f"return {', '.join(names)}"]
    return "def fn(x, y, s):\n    " + "\n    ".join(lines)


@pytest.mark.parametrize("seed", range(2 * COUNT))
def test_a_random_program(seed, device, merging_on_cpu):
    print(source := program(seed))
    exec(source, namespace := {"torch": torch})
    fn = namespace["fn"]
    compiled = torch.compile(fn, backend=Watched(), dynamic=seed % 8 == 7)

    def apart():
        return tensors(WIDTH, (3, 3), device=device), tensors(WIDTH, (3, 3), device=device), torch.rand(())

    def overlapping():
        x, _, s = apart()
        return x, [x[at - 1].detach() for at in range(WIDTH)], s

    for make in (apart, overlapping, apart):
        assert_same(fn, compiled, make)


SCALARS = ["t + {n}", "{n} ** t", "1 - {s}", "{s} * t", "{s} / (t + 1)", "({s}.abs() + 1).sqrt()", "-{s}", "{s} * lr",
           "torch.where(t > 2, {s}, 1.0)", "torch.maximum({s}, t)", "{s}.clone()"]  # fmt: skip
UPDATES = [
    "t += 1", "u.mul_({s}.tanh())", "u.copy_({s})", "u.add_({s}, alpha={n})", "x.mul_({s})", "x.add_({s})",
    "x -= {s} * y", "x.div_({s} * {s} + 1)", "x.addcmul_(y, {s}, value={n})", "x.addcmul_({s}, y)", "y.lerp_(x, {n})",
    "y.sub_({s}, alpha=2)", "x.add_(y, alpha=-lr)", "y.add_({s} - x)", "torch.maximum(x, y * {s}, out=y)",
    "torch._foreach_mul_([x, y], [{s}, t])", "torch._foreach_add_([t, x], {n})",
    "torch._foreach_addcmul_([x], [{s}], [y], {n})", "x.copy_({s})",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_update_with_scalars_of_its_own(seed, device, merging_on_cpu, monkeypatch):
    monkeypatch.setattr(host_scalars, "MIN_SPARED", 1)
    rng, names, lines = random.Random(seed), ["t", "u"], ["t += 1"]
    for _ in range(6):
        form = rng.choice(forms := rng.choice([SCALARS, UPDATES])).format(s=rng.choice(names), n=rng.choice([0.5, 2]))
        names += [f"s{len(names)}"] if forms is SCALARS else []
        lines.append(f"{names[-1]} = {form}" if forms is SCALARS else form)
    body = "\n        ".join([*lines, f"x.mul_({names[-1]})"])
    print(source := f"def fn(lr, *lists):\n    for x, y, t, u in zip(*lists):\n        {body}")
    exec(source, namespace := {"torch": torch})

    def inputs():
        counts = [torch.tensor(float(at), device=device) for at in range(3)]
        return (
            torch.rand(()),
            tensors(3, device=device),
            tensors(3, device=device),
            counts,
            tensors(3, (), device=device),
        )

    assert_same(namespace["fn"], torch.compile(namespace["fn"], backend=(backend := Watched())), inputs)
    print("stack" in backend.ops and "MOVED")
