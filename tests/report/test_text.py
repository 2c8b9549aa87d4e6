import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from meta_kernels import TensorSpec, Undecided, propagate, trace
from tests.report.programs import B, example, named, partial, training_step

HERE = Path(__file__).parent


def rows(report, title):
    (block,) = [block for block in report.to_text(steps=True).split("\n\n") if block.startswith(f"{title}\n")]
    return [re.split(r" {2,}", line.strip()) for line in block.splitlines()[2:]]


def test_the_stored_report(kept_cublas_workspace):
    report = example()
    stored = (HERE / "example.txt").read_text()
    assert f"{report.to_text(steps=True)}\n" == stored
    assert str(report) == repr(report) == stored.partition("\n\nSteps\n")[0]


def test_a_partial_report_ends_with_its_error():
    report = partial(example, 7)
    assert rows(report, "Steps")[-1] == ["mm_default", "aten.mm", "fails", "head.project", "model.py:10"]
    assert str(report).endswith(f"ShapeError: {report.error}")
    assert "Outputs" not in str(report) and "Last steps" in str(report)


def test_an_undecided_branch_is_shown():
    report = partial(trace, lambda x: x if x.sum() > 0 else -x, TensorSpec((B,)), error=Undecided)
    assert str(report).endswith(f"Undecided: {report.error}")


def test_modules_show_their_forward_result_and_add_up():
    table = {name: rest for name, *rest in rows(training_step(), "Modules")}
    assert list(table) == ["(all)", "0", "0.0", "0.1", "1"]
    assert table["(all)"][::2] == ["Sequential", "212"]
    assert table["0"][2:] == table["0.0"][2:] == ["144", "float32[B, 16]"]
    assert (table["1"][0], *table["1"][2:]) == ("Linear", "68", "float32[B, 4]")
    assert int(table["0"][1]) == int(table["0.0"][1]) + int(table["0.1"][1])


class Layer(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.linear, self.activation = nn.Linear(8, 8), activation

    def forward(self, x):
        y = self.activation(self.linear(x))
        y.sum()
        return y


@pytest.mark.parametrize("is_exported", [False, True])
def test_equal_layers_fold_even_if_they_share_a_submodule(is_exported):
    activation = nn.ReLU()
    model = nn.Sequential(*[Layer(activation) for _ in range(3)], nn.Linear(8, 2))
    x = TensorSpec((5, 8))
    report = propagate(torch.export.export(model, (torch.ones(5, 8),)), x) if is_exported else trace(model, x)
    assert [(name, kind, rest[-1]) for name, kind, *rest in rows(report, "Modules")[1:]] == [
        ("0-2", "Layer", "float32[5, 8]"),
        ("0-2.linear", "Linear", "float32[5, 8]"),
        ("0-2.activation", "ReLU", "float32[5, 8]"),
        ("3", "Linear", "float32[5, 2]"),
    ]


def test_outputs_are_named_by_the_way_to_them():
    @dataclasses.dataclass
    class Result:
        top: object
        extra: object

    report = trace(lambda x: Result(x.max(0), {"a b": [object()], "n": x.shape[0] > 4}), TensorSpec((B,), torch.int8))
    assert rows(report, "Outputs") == [
        ["output.top.values", "int8[]", "cpu"],
        ["output.top.indices", "int64[]", "cpu"],
        ["output.extra[a b][0]", "<object>"],
        ["output.extra.n", "B >= 5"],
    ]


def test_names_cannot_control_the_terminal():
    text = str(named("a\x1b[2J{0}"))
    assert "\x1b" not in text
    assert r"a\x1b[2J{0}" in text


def test_implied_bounds_are_counted_and_not_printed():
    model = nn.Sequential(*[nn.Conv1d(1, 1, 3, stride=2) for _ in range(3)])
    report = trace(model, TensorSpec((1, 1, B)))
    assert [row[0] for row in rows(report, "Requirements (they imply 2 more)")] == ["B >= 15"]
    assert "B &gt;= 7" not in report.to_html()
    assert list(map(str, report.requirements)) == ["B >= 3", "B >= 7", "B >= 15"]
    assert [item["condition"] for item in json.loads(report.to_json())["requirements"]] == [
        "B >= 3",
        "B >= 7",
        "B >= 15",
    ]


def test_a_condition_stands_only_for_those_of_its_own_kind():
    def run(x):
        assert x.shape[0] >= 2
        pieces = x.split(4)
        torch._check(x.nonzero().shape[0] >= 1)
        return pieces

    report = trace(run, TensorSpec((B,)), hints={"B": 14})
    assert [row[0] for row in rows(report, "Requirements")] == ["B >= 2", "u0 >= 1"]
    assert [row[0] for row in rows(report, "Guards (they imply 1 more)")] == ["B >= 13", "B <= 16"]


def test_sizes_may_be_numpys():
    report = trace(lambda x: x.repeat(2), TensorSpec((B,)))
    (size,) = report.at({"B": np.int8(100)}).shape
    assert (size, type(size)) == (200, int)
    assert report.memory().at({"B": np.int8(100)}).requested == 1200
    for bad in (True, 2.0):
        with pytest.raises(TypeError, match="must be an int"):
            report.holds({"B": bad})
