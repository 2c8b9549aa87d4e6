"""A loop that appends to a tensor, and asks about it at each turn, takes linear time and is still exact."""

import pytest
import torch
import torch.nn.functional as F

from meta_kernels import ShapeError, trace, typical_values
from meta_kernels.program.values import recipes
from meta_kernels.program.values.reader import Reader
from symbolic import Dim
from tests.harness import T, i64
from tests.program.values.test_queries import is_one_run

S = Dim("S", min=2)
STARTS = {
    "sizes": lambda ids: torch.ones_like(ids).cumsum(-1) - 1,
    "data": lambda ids: ids.ne(0).cumsum(-1),
}
QUESTIONS = {
    "test": lambda positions: bool(is_one_run(positions)),
    "last index": lambda positions: F.embedding(positions[:, -1:], torch.ones(64, 2)),
    "all indices": lambda positions: F.embedding(positions.clone(), torch.ones(64, 2)),
    "mapped indices": lambda positions: F.embedding(positions.clamp(min=0).int(), torch.ones(64, 2)),
}


def loop(start, ask, turns, step=lambda turn: 1):
    def program(ids):
        positions = start(ids)
        for turn in range(turns):
            ask(positions := torch.cat([positions, positions[:, -1:] + step(turn)], -1))
        return positions

    return program


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("question", QUESTIONS)
def test_each_turn_reads_as_much_as_the_last(start, question, monkeypatch):
    visits, counts = [], []
    for owner, name in ((Reader, "_followed"), (recipes, "sources")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, f=original: visits.append(0) or f(*args))

    def ask(positions):
        QUESTIONS[question](positions)
        counts.append(len(visits))

    with typical_values():
        trace(loop(STARTS[start], ask, 40), T(2, S, dtype=i64), hints={"S": 4})
    assert counts[39] - counts[29] <= 1.1 * (counts[29] - counts[19])


@pytest.mark.parametrize(("start", "most"), [("sizes", 14), ("data", 13)])
@pytest.mark.parametrize("question", ["last index", "all indices", "mapped indices"])
def test_the_last_turn_sets_the_requirement(start, most, question):
    report = trace(program := loop(STARTS[start], QUESTIONS[question], 50), T(2, S, dtype=i64))
    assert report.holds({"S": most}) and not report.holds({"S": most + 1})
    program(torch.ones(2, most, dtype=i64))
    with pytest.raises(IndexError):
        program(torch.ones(2, most + 1, dtype=i64))


def test_positions_keep_their_formula_until_one_jumps():
    def run(turns):
        return trace(loop(STARTS["sizes"], ask, turns, lambda turn: 1 + (turn == 50)), T(2, S, dtype=i64))

    answers, ask = [], lambda x: answers.append(bool(is_one_run(x)))
    assert not (report := run(50)).assumptions and not report.guards
    run(52)
    assert answers == [True] * 100 + [False] * 2


@pytest.mark.parametrize(("rows", "most"), [(64, 64), (8, 7)])
def test_a_part_is_checked_again_for_another_table_or_after_other_calls(rows, most):
    def program(x):
        first = torch.arange(x.shape[0])
        F.embedding(first.clamp(max=most), torch.ones(rows, 2))
        F.embedding(torch.cat([first, first[:1]]).clamp(max=64), torch.ones(8, 2))

    with pytest.raises(ShapeError, match="out of range for size 8"):
        trace(program, T(Dim("N", min=9)))
