import dataclasses
import re
from pathlib import Path

import torch

from meta_kernels import TensorSpec, Undecided, trace
from tests.report.programs import B, example, named, partial, training_step

HERE = Path(__file__).parent


def rows(report, title):
    (block,) = [block for block in str(report).split("\n\n") if block.startswith(f"{title}\n")]
    return [re.split(r" {2,}", line.strip()) for line in block.splitlines()[2:]]


def test_the_stored_report():
    report = example()
    assert f"{report}\n" == f"{report!r}\n" == (HERE / "example.txt").read_text()


def test_a_partial_report_ends_with_its_error():
    report = partial(example, 7)
    assert rows(report, "Steps")[-1] == ["mm_default", "aten.mm", "fails", "head.project", "model.py:10"]
    assert str(report).endswith(f"ShapeError: {report.error}")
    assert "Outputs" not in str(report)


def test_an_undecided_branch_is_shown():
    report = partial(trace, lambda x: x if x.sum() > 0 else -x, TensorSpec((B,)), error=Undecided)
    assert str(report).endswith(f"Undecided: {report.error}")


def test_modules_show_their_forward_result_and_add_up():
    table = {name: rest for name, *rest in rows(training_step(), "Modules")}
    assert list(table) == ["(all)", "0", "0.0", "0.1", "1"]
    assert table["(all)"][1] == "212"
    assert table["0"][1:] == table["0.0"][1:] == ["144", "float32[B, 16]"]
    assert table["1"][1:] == ["68", "float32[B, 4]"]
    assert int(table["0"][0]) == int(table["0.0"][0]) + int(table["0.1"][0])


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
