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

    def __str__(self):
        bounds = [(dim, dim.min, dim.max) for dim in self.inputs[0].shape[:2]]
        return f"{self.source}\ninputs {self.inputs}, bounds {bounds}, returns {self.returns}"


def compiled(lines):
    source = "\n    ".join(["def program(x, y):", "a, b = x.shape[:2]", *lines, "return x"])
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
        if rng.random() < 0.75:
            return [filled(STATEMENTS)]
        otherwise = ["else:", f"    {filled(STATEMENTS)}"] if rng.random() < 0.5 else []
        return [f"if {filled(CONDITIONS)}:", f"    {filled(STATEMENTS)}", *otherwise]

    A, B = (Dim(name, rng.choice((1, 1, 1, 2, 4)), rng.choice((None, None, 7))) for name in "AB")
    shapes = (A, B, *rng.choice(((), (4,), (B,)))), rng.choice(((A, B), (B,), (A, 1), (B, A), (A, B, 4), (B, 4)))
    inputs = tuple(map(TensorSpec, shapes))
    grid = [{"A": a, "B": b} for a, b in itertools.product(GRID[A.min :], GRID[B.min :])]
    home, lines = rng.choice(grid), []
    for _ in range(rng.randint(2, 8)):
        longer = lines + statement()
        lines = longer if passes_in_eager(compiled(longer)[1], inputs, None, home) else lines
    source, fn = compiled(lines)
    returns = trace(fn, *inputs, hints=home).outputs if rng.random() < 0.5 else None
    return Program(source, fn, inputs, returns, grid)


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
    return verdict.status, fault and f"{fault}, seed {seed}\n{program}\n{verdict}"
