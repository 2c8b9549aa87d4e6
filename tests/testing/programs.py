"""Seeded random programs, each verified and then run in eager over a grid of sizes."""

import itertools
import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from meta_kernels import TensorSpec, trace
from meta_kernels.testing import verify
from symbolic import Dim, evaluate
from tests.testing.eager import passes_in_eager

# x and y are the tensors so far, a and b the inputs' sizes, d and e dimensions, and j and k small numbers.
STATEMENTS = """
x = x + y
x = x * y.sum({e}, keepdim=True)
x, y = y, x
y = x.relu()
x = torch.where(x > 0, x, y)
x = x @ y.mT
x = x.mT @ x
x = x.transpose({d}, {e})
x = x.contiguous()
x = x.squeeze()
x = x.squeeze({d})
x = x.unsqueeze({d})
x = x.sum({d})
x = x.amax({d}, keepdim=True)
x = x.softmax({d})
x = x.cumsum({d})
x = x.flatten({d})
x = x.view(-1)
x = x.view(x.shape[0], -1)
x = x.reshape(-1, {k})
x = x.reshape(a, -1)
x = x.unflatten({d}, ({k}, -1))
x = x[{j}:]
x = x[..., :{k}]
x = x[..., :-{k}]
x = x[..., {j}::{k}]
x = x[..., : b // {k}]
x = x[(a - b) // {k} :]
x = x[: (a - b) % -{k}]
x = x[{j}]
x = x[..., torch.arange(a)]
x = x[[0, {j}]]
x = x.narrow({d}, {j}, {k})
x = x.chunk(2, {d})[-1]
x, y = x.tensor_split(2, {d})
x = torch.cat([x, y], {d})
x = torch.cat([x, x[..., :{k}]], -1)
x = torch.stack([x, y], {d})
x = x.expand({k}, *x.shape)
x = x.expand_as(y)
x = x.repeat_interleave({k}, {d})
x = x.flip({d})
x = x.diagonal({j}, -2, -1)
x = x.tril()
x = x.topk({k}, {d}).values
x = x.unfold({d}, {k}, 2)
x = F.pad(x, ({j}, {k}))
x = F.pad(x, (0, -x.shape[-1] % {k}))
x = F.pad(x, ({j}, 0), mode="reflect")
x = F.max_pool1d(x, {k})
x = F.avg_pool1d(x, {k}, 2, ceil_mode=True)
x = F.conv1d(x.reshape(-1, 1, x.shape[-1]), torch.ones(2, 1, {k}), stride=2, padding={j})
x = F.interpolate(x, scale_factor=2)
x = F.glu(x, {d})
x = x + torch.ones({k} + 2)[: x.shape[-1]]
x = x + F.embedding(torch.arange(x.shape[-1]), torch.ones({k} + 3, 1))[:, 0]
x = x.clone().add_(y)
x = x.double()
""".strip().splitlines()
VIEWS_AND_WRITES = """
x = x.transpose({d}, {e})
x = x.transpose(0, 1).contiguous()
x = x.reshape(-1, x.shape[-1])
x = x.flatten(0, 1)
x = x[:, {j}:]
x = x[:1]
x = x[:1].expand_as(x)
y = x[..., :1]
y = x.transpose({d}, {e})
y = x.clone()
x = x.sigmoid()
x = x * y
x.add_(1)
x.relu_()
x.mul_(y)
y.zero_()
x.copy_(y)
x.unsqueeze_({d})
x.transpose_({d}, {e})
x[1:] = x[:-1]
x[:, 1:] += x[:, :-1]
x[..., :{k}] = 0
x -= x[:1]
x[{j}] = x[-1]
x[torch.arange(x.shape[0])] = y
torch._foreach_mul_([x], 2)
x = x.as_strided((x.shape[0], {k}), ({j}, 1))
x = x.diff(dim={d})
""".strip().splitlines()
# i is an integer tensor, which starts as the positions along b.
INDICES = """
i = i + {j}
i = i - {j}
i = i * {k}
i = i // {k}
i = i % ({k} + 2)
i = a - i
i = i.abs()
i = i.clamp(max={k} + 1)
i = i.cumsum(0)
i = i.flip(0)
i = i[{j}:]
i = i[:{k}]
i = i[::{k}]
i = i.repeat(2)
i = torch.cat([i, torch.arange(a)])
i = torch.where(i > {k}, {j}, i)
i = (i[:, None] - torch.arange(a)).flatten()
i = (i > {j}).long().cumsum(0)
i = (i * 0.5).long()
i = torch.arange(64)[:b]
i = torch.randperm(a)
i = torch.tensor([{j}, b - 1])
i[{j}:] = {k}
i[:{k}] += a
""".strip().splitlines()
USES = """
x = x[i]
x = x.index_select({d}, i)
x = x.flatten().gather(0, i)
x = x.index_fill({d}, i, 0)
x = x.take(i)
x = F.embedding(i, torch.ones({k} + 3, 2))
x = F.one_hot(i, {k} + 2).float()
x = F.cross_entropy(x.new_ones(i.shape[0], a), i, ignore_index={k}, reduction="none")
x = x.new_ones({k} + 3).scatter_reduce(0, i, i.float(), "sum")
""".strip().splitlines()
CONDITIONS = (
    "a > {k}",
    "a == b",
    "b % {k} == {j}",
    "a * b > {k} * 5",
    "x.shape[{d}] == 1",
    "x.numel() % {k} == 0",
    "a // b == {j}",
    "x.is_contiguous()",
    "a + b == {k} + 5",
)
GRID = range(8)


@dataclass(frozen=True)
class Program:
    source: str
    fn: object
    inputs: tuple
    returns: object
    grid: list
    home: dict

    def __str__(self):
        bounds = [(dim, dim.min, dim.max) for dim in self.inputs[0].shape[:2]]
        return f"{self.source}\ninputs {self.inputs}, bounds {bounds}, returns {self.returns}"


def compiled(lines):
    source = "\n    ".join(["def program(x, y):", "a, b = x.shape[:2]", *lines, "return x.detach()"])
    namespace = {"torch": torch, "F": F}
    exec(source, namespace)
    return source, namespace["program"]


def generate(seed):
    """A program that works at some point of its grid. Half must also return what they return on that path."""
    rng = random.Random(seed)

    def filled(templates):
        numbers = {"j": rng.randint(0, 2), "k": rng.randint(2, 4)}
        return rng.choice(templates).format(d=rng.choice((0, 1, -1)), e=rng.choice((0, -1)), **numbers)

    def statement():
        templates = rng.choice(kinds)
        if rng.random() < (0.75 if templates is STATEMENTS else 0.9):
            return [filled(templates)]
        otherwise = ["else:", f"    {filled(templates)}"] if rng.random() < 0.5 else []
        return [f"if {filled(CONDITIONS)}:", f"    {filled(templates)}", *otherwise]

    backward = ["w = x.requires_grad_()", "x = w * 2"], ["x.sum().backward()", "x = w.grad + 0"]
    kinds, (first, last) = rng.choice(
        [
            ([STATEMENTS], ([], [])),
            ([STATEMENTS, VIEWS_AND_WRITES], rng.choice([([], []), backward])),
            ([VIEWS_AND_WRITES], rng.choice([([], []), backward, backward])),
            ([INDICES], (["i = torch.arange(b)"], [filled(USES)])),
        ]
    )
    A, B = (Dim(name, rng.choice((0, 1, 1, 1, 2, 4)), rng.choice((None, None, 7))) for name in "AB")
    shapes = (A, B, *rng.choice(((), (4,), (B,)))), rng.choice(((A, B), (B,), (A, 1), (B, A), (A, B, 4), (B, 4)))
    inputs = tuple(map(TensorSpec, shapes))
    grid = [{"A": a, "B": b} for a, b in itertools.product(GRID[A.min :], GRID[B.min :])]
    home, lines = rng.choice(grid), []
    for _ in range(rng.randint(2, 8)):
        longer = lines + statement()
        lines = longer if passes_in_eager(compiled(first + longer + last)[1], inputs, None, home) else lines
    source, fn = compiled(first + lines + last)
    if not passes_in_eager(fn, inputs, None, home):
        return generate(f"{seed} again")
    returns = trace(fn, *inputs, hints=home).outputs if rng.random() < 0.5 else None
    return Program(source, fn, inputs, returns, grid, home)


def fault_of_report(program):
    """Where its guards hold, a trace's requirements must hold just where eager works, given its assumptions."""
    report = trace(program.fn, *program.inputs, hints=program.home)
    for sizes in program.grid:
        if report.holds(sizes):
            if not report.assumptions and not passes_in_eager(program.fn, program.inputs, report.outputs, sizes):
                return f"false report at {sizes}"
        elif all(evaluate(guard, sizes) for guard in report.guards) and passes_in_eager(
            program.fn, program.inputs, None, sizes
        ):
            return f"needless requirement at {sizes}, of {[str(each) for each in report.requirements]}"
    return None


def check(seed):
    """The verdict's status, and what eager has against the verdict, if anything."""
    program = generate(seed)
    verdict = verify(program.fn, *program.inputs, returns=program.returns)

    def passes(sizes):
        try:
            return passes_in_eager(program.fn, program.inputs, program.returns, sizes)
        except ZeroDivisionError:  # in `returns`
            return False

    fault = None
    if verdict.status == "refuted" and passes(verdict.counterexample):
        fault = "false counterexample"
    elif wrong := next((s for s in program.grid if evaluate(verdict.works_if, s) and not passes(s)), None):
        fault = f"false {'proof' if verdict.status == 'proved' else 'works_if'} at {wrong}"
    fault = fault or fault_of_report(program)
    return verdict.status, fault and f"{fault}, seed {seed}\n{program}\n{verdict}"
