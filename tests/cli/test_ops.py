import torch

from meta_kernels.core import known_schemas, operators
from meta_kernels.dispatch import operator_for


def test_each_overload_shows_where_its_rule_is(run):
    found = {row["op"]: row["source"] for row in run("ops", "bmm", "--json").json["ops"]}
    assert found["aten.bmm"] == operator_for(torch.ops.aten.bmm.default).source
    assert found["aten.bmm"].startswith("meta_kernels.rules.matmul:")
    assert "aten.baddbmm" in found and "aten.mm" not in found


def test_a_rule_that_is_a_partial_shows_the_function_inside(run):
    (row,) = run("ops", "torch.ops.aten.sin.default", "--json").json["ops"]
    assert row["source"].startswith("meta_kernels.rules.pointwise.kernels:")


def test_globs_and_full_names(run):
    assert all(row["op"].startswith("aten.bmm") for row in run("ops", "bmm*", "--json").json["ops"])
    assert run("ops", "torch.ops.aten.bmm.default").out.startswith("1 of 1 overloads have a rule\n")
    assert run("ops", "torch.bmm").out == run("ops", "bmm").out and "aten.conv2d" in run("ops", "F.conv2d").out
    assert "none: out of scope" in run("ops", "to_sparse").out
    assert "no overload matches" in run("ops", "no_such_op").complaint


def test_imported_ops_are_listed(run, tmp_path):
    (tmp_path / "listed_ops.py").write_text(
        'import torch\ntorch.library.define("listed::op", "(Tensor x) -> Tensor")\n'
    )
    result = run("ops", "listed.*", "--import", tmp_path / "listed_ops.py", "--json")
    assert result.json["ops"] == [{"op": "listed.op", "has_rule": False, "source": None}]


def test_doctor_lists_changed_schemas(run, monkeypatch):
    assert run("doctor").out.count(": none") == 3
    monkeypatch.setitem(known_schemas.recorded(), "aten::dot", ["another"])
    monkeypatch.setattr(operators, "_operators", {})
    result = run("doctor", "--json")
    assert (result.status, result.json["changed_schemas"]) == (3, ["aten::dot(Tensor self, Tensor tensor) -> Tensor"])
