import re

import torch

from meta_kernels import TensorSpec, trace
from symbolic import dims

B, S = dims("B S")


def report_of(layers):
    def drops_a_tenth(x):
        for _ in range(layers):
            x = x[:, x.shape[1] // 10 :].relu()
        return x

    return drops_a_tenth, trace(drops_a_tenth, TensorSpec((B, S, 8)))


def test_a_reports_text_grows_as_the_chain_does():
    report = report_of(48)[1]
    assert len(str(report)) < 48 * 100
    assert len(report.to_html()) < len(report_of(1)[1].to_html()) + 48 * 1000


def test_the_named_parts_give_eagers_shape():
    fn, report = report_of(24)
    text, values = str(report), {"B": 2, "S": 777}
    for name, formula in re.findall(r"^  (t\d+) +(.*)$", text.partition("Parts of formulas")[2], re.MULTILINE):
        values[name] = eval(formula, values)
    (shape,) = re.findall(r"output +float32(\[.*?\])", text)
    assert eval(shape, values) == list(fn(torch.zeros(2, 777, 8)).shape)


def test_a_report_of_short_formulas_has_no_names():
    assert "Parts of formulas" not in str(report_of(1)[1])
