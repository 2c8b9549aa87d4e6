"""The formula for an element admits every value that eager gives, and is certain of no other."""

import random
import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

from meta_kernels import trace
from meta_kernels.program.values.elimination import certain, possible
from meta_kernels.program.values.reader import MOVES, RULES, Reader
from meta_kernels.tensors.trees import leaves, map_tree
from symbolic import eq
from symbolic.conditions import FALSE, TRUE
from tests.harness.checks import COUNT, SEED

FOLLOWED = {
    info.full_name: info
    for info in op_db
    if info.name.rpartition(".")[2] in {*MOVES, *RULES} and not info.name.startswith(("masked.", "sparse.", "rand"))
}


def counting(x, rng):
    """Values that are linear in their place have a formula, however many there are."""
    if not isinstance(x, torch.Tensor) or x.dtype is torch.bool:
        return x
    return (torch.arange(x.numel()) * rng.choice((1, -1, 2)) + rng.randint(-3, 3)).view(x.shape).to(x.dtype)


def faults(info, args, kwargs):
    try:
        wanted = leaves(info.op(*map_tree(lambda x: x.clone() if isinstance(x, torch.Tensor) else x, args), **kwargs))
    except (RuntimeError, IndexError):
        return []
    found = []

    def program():
        for got, want in zip(leaves(info.op(*args, **kwargs)), wanted, strict=True):
            if (
                not isinstance(want, torch.Tensor)
                or not want.numel()
                or want.is_complex()
                or not hasattr(got, "record")
            ):
                continue
            reader = Reader(got.owner.run)
            top, bottom, _ = reader.each(got.record.now())
            members = values[id(want)]
            for member in rng.sample(sorted(members), min(len(members), 4)):
                is_near = (top * 64 >= int(member * 64 - 2) * bottom) & (top * 64 <= int(member * 64 + 2) * bottom)
                if possible(reader.variables, TRUE & is_near) is FALSE:
                    found.append(f"{member} is ruled out")
            for other in {int(min(members)) - 1, int(max(members)) + 1, 0, 1} - members:
                if bottom == 1 and certain(reader.variables, eq(top, other)) is TRUE:
                    found.append(f"{other} is taken to be there")

    rng = random.Random(SEED)
    values = {id(x): set(x.flatten().tolist()) for x in wanted if isinstance(x, torch.Tensor) and not x.is_complex()}
    if all(abs(member) < 2**24 for members in values.values() for member in members):
        trace(program)
    return found


@pytest.mark.parametrize("name", sorted(random.Random(SEED).sample(sorted(FOLLOWED), min(10 * COUNT, len(FOLLOWED)))))
def test_formulas_hold_eagers_values(name):
    info, rng = FOLLOWED[name], random.Random(f"{SEED} {name}")
    dtype = torch.int64 if torch.int64 in info.dtypes else torch.float32
    with warnings.catch_warnings(action="ignore"):
        samples = list(info.sample_inputs("cpu", dtype))
        for sample in rng.sample(samples, min(len(samples), 8)):
            first = map_tree(lambda x: counting(x, rng), sample.input)
            assert not faults(info, (first, *sample.args), sample.kwargs), sample
