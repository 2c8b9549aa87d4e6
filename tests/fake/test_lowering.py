"""Random programs, exported inside `enabled()`, against eager after each later stage of torch's.

A later stage assumes the guards that torch's own kernels make, and nothing checks those that it adds.
"""

import contextlib
import itertools
import random
import shutil

import pytest
import torch
from torch.export import Dim

from meta_kernels.fake import enabled
from tests.harness.checks import COUNT

IS_LONG = COUNT > 4
LOW, HIGH, EXAMPLE = 2, 24, (13, 10)


class Program(torch.nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def forward(self, x):
        names = {"torch": torch, "pad": torch.nn.functional.pad, "n": x.shape[0], "m": x.shape[1]}
        for step in self.steps:
            x = eval(step, names, {"x": x})
        return x * 2


def random_step(rng):
    def index():
        return rng.choice(["", "", rng.randint(-12, 12), rng.randint(-4, 4), "m", "n // 2", "-m", "n - 5"])

    def small():
        return rng.randint(1, 5)

    dim = rng.choice([0, 1])
    lead = ":, " * dim
    return rng.choice(
        [
            *[f"x[{lead}{index()}:{index()}:{rng.choice([1, 1, 2, 3])}]"] * 5,
            f"x.narrow({dim}, {rng.randint(-5, 3)}, {small()})",
            f"x.select({dim}, {rng.randint(-4, 4)}).unsqueeze({dim})",
            f"x.reshape(-1, {rng.choice([1, 2, 'x.shape[0]'])})",
            "x.flatten()[None]",
            "x.t()",
            "x.t().contiguous()",
            "x.diagonal()[:, None]",
            f"x[:1].expand({rng.choice([3, 'n'])}, -1)",
            f"x.unfold({dim}, {small()}, {small()}).sum(-1)",
            f"pad(x, {[rng.randint(-3, 3) for _ in range(4)]})",
            f"pad(x[None], {[rng.randint(0, 3) for _ in range(2)]}, '{rng.choice(['reflect', 'replicate'])}')[0]",
            f"x.split({small() + 2}, {dim})[{rng.choice([0, -1])}]",
            f"x.split([{(k := small())}, x.shape[{dim}] - {k}], {dim})[1]",
            f"x.chunk({small()}, {dim})[{rng.choice([0, -1])}]",
            f"x.tensor_split({rng.choice([small(), [small(), small() + 6]])}, {dim})[-1]",
            f"torch.cat([x, x[{lead}{index()}:]], {dim})",
            f"x + x[{lead}{rng.randint(-3, 3)}:][{lead}:1]",
            f"x.roll({small()}, {dim})",
            f"x.slice_scatter(x[{lead}:{(k := rng.randint(-9, 9))}] + 1, {dim}, 0, {k})",
        ]
    )


def rows(shape):
    """A window of a larger tensor, so that a read past its end gives a wrong value and no crash."""
    return torch.arange(4096.0)[1024:][: shape[0] * shape[1]].view(shape)


def random_program(seed):
    rng, steps = random.Random(seed), []
    length = rng.randint(1, 4)
    while len(steps) < length:
        longer = [*steps, random_step(rng)]
        with contextlib.suppress(RuntimeError, IndexError):
            steps = longer if Program(longer)(rows(EXAMPLE)).numel() else steps
    return Program(steps)


def export(model):
    return torch.export.export(model, (rows(EXAMPLE),), dynamic_shapes=([Dim.AUTO(min=LOW, max=HIGH)] * 2,))


def outcome(function, shape):
    try:
        return function(rows(shape)).tolist()
    except (AssertionError, RuntimeError, IndexError):
        return None


def ends(program):
    """Of the sizes that the program takes: the least and the greatest in each row and column of the grid."""
    module = program.module()
    taken = [shape for shape in itertools.product(range(LOW, HIGH + 1), repeat=2) if takes(module, shape)]
    lines = [[shape for shape in taken if shape[axis] == size] for axis in (0, 1) for size in range(LOW, HIGH + 1)]
    return sorted({shape for line in lines for shape in line[:1] + line[-1:]})


def takes(module, shape):
    try:
        module._guards_fn(rows(shape))
    except AssertionError:
        return False
    return True


def faults(model, stage, tracing, lowering):
    """The sizes that the exported program takes, and at which the stage's result is not eager's."""
    with tracing():
        program = export(model)
    shapes = ends(program)
    assert shapes
    with lowering():
        lowered = stage(program)
    wanted = {shape: outcome(model, shape) for shape in shapes}
    return {shape for shape in shapes if wanted[shape] is not None and outcome(lowered, shape) != wanted[shape]}


def check(model, stage, lowering):
    """Plain export has faults of its own, where a later stage guards on more than the first."""
    if ours := faults(model, stage, enabled, lowering):
        plain = export(model)
        module, lowered = plain.module(), stage(plain)
        ours = [shape for shape in ours if not takes(module, shape) or outcome(lowered, shape) == outcome(model, shape)]
    assert not ours, model.steps


def decompose(program):
    return program.run_decompositions().module()


@pytest.mark.parametrize("seed", range(300 if IS_LONG else 8))
def test_decompositions_keep_the_exported_range(seed):
    for lowering in (contextlib.nullcontext, enabled):
        check(random_program(seed), decompose, lowering)


@pytest.mark.skipif(not IS_LONG or not shutil.which("g++"), reason="each compiles C++ for several seconds")
@pytest.mark.parametrize("seed", range(30))
def test_aot_inductor_is_right_over_the_exported_range(seed, tmp_path):
    names = (str(tmp_path / f"{number}.pt2") for number in itertools.count())

    def package(program):
        return torch._inductor.aoti_load_package(
            torch._inductor.aoti_compile_and_package(program, package_path=next(names))
        )

    check(random_program(seed), package, enabled if seed % 2 else contextlib.nullcontext)
