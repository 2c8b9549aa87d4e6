"""`has_rule` alone proves nothing, so every rule must be run by a test, and every dense overload must have one."""

import pytest
import torch

from meta_kernels import TensorSpec, UnsupportedOp, has_rule, infer, rule
from meta_kernels.core import known_schemas, operators
from meta_kernels.core.operators import changed_schemas, ops_without_a_rule
from meta_kernels.core.registry import RULES, find_op, op_name
from tests.harness import catalogue, variations

aten = torch.ops.aten
pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="earlier releases have other overloads")


def test_every_rule_names_an_op_of_some_release():
    """`python -m tests.rules.record_schemas` adds a new rule's."""
    assert [name for name in RULES if name.startswith("aten::") and name not in known_schemas.recorded()] == []


def test_every_rule_is_run():
    called = set()
    for call in (call for module in catalogue.module_names() for call in catalogue.calls_of(module)):
        called.add(op_name(call.name))
        if "form" in call.varies and call.op is not None:
            called.update(op.name() for op in variations.variants_of(call.op))
    assert [name for name in RULES if name.startswith("aten::") and name not in called and find_op(name)] == []


def test_every_dense_overload_has_a_rule_for_its_schema():
    assert (ops_without_a_rule(), changed_schemas()) == ([], [])


@pytest.fixture
def changed_bmm(monkeypatch):
    monkeypatch.setitem(known_schemas.recorded(), "aten::bmm", ["another"])
    monkeypatch.setattr(operators, "_operators", {})


def test_a_changed_schema_is_refused_for_that_op_alone(changed_bmm):
    x = TensorSpec((2, 3, 3))
    with pytest.raises(UnsupportedOp, match=r"not written for the schema .* aten::bmm\(Tensor self"):
        infer(aten.bmm.default, x, x)
    assert changed_schemas() == [str(aten.bmm.default._schema)]
    assert infer(aten.baddbmm.default, x, x, x) == x


def test_a_users_rule_that_lacks_an_argument_is_refused():
    torch.library.define("catalogue::scaled", "(Tensor x, float by=1) -> Tensor")
    rule("catalogue::scaled")(lambda x: x)
    assert not has_rule(torch.ops.catalogue.scaled)
    with pytest.raises(UnsupportedOp, match="not written for the schema"):
        infer(torch.ops.catalogue.scaled, TensorSpec((2,)))
    del RULES["catalogue::scaled"]
