import pytest
import torch

from meta_kernels import ShapeError, Undecided, trace
from symbolic import dims
from tests.harness import T

B, S = dims("B S")


def asserting(body):
    """Compiled here, since pytest would rewrite the `assert`."""
    namespace = {"torch": torch}
    exec(compile(f"def fn(x):\n    b, s = x.shape\n    {body}\n    return x", "model.py", "exec"), namespace)
    return namespace["fn"]


@pytest.mark.parametrize(
    ("body", "required"),
    [
        ("assert s <= 512, f'{s} is too long'", ["S <= 512"]),
        ("assert 2 < s < 9 and b > 1", ["S >= 3", "S <= 8", "B >= 2"]),
        ("if s % 8: raise ValueError(s)", ["S % 8 == 0"]),
        ("if not s > 4 or b > 7: raise ValueError", ["S >= 5", "B <= 7"]),
        ("assert x.shape == (3, 5)", ["B == 3", "S == 5"]),
        ("if x.shape != (3, 5): raise ValueError", ["B == 3", "S == 5"]),
        ("if s != 4: raise ValueError", ["S == 4"]),
        ("torch._assert(s < 9, 'too long')", ["S <= 8"]),
    ],
)
def test_an_assertion_on_sizes_is_a_requirement(body, required):
    report = trace(asserting(body), T(B, S))
    assert ([str(c) for c in report.requirements], report.guards) == (required, ())
    assert report.requirements[0].origin.line == 3


def test_sizes_that_break_an_assertion():
    fn = asserting("assert s <= 512, 'too long'")
    with pytest.raises(ShapeError, match="S <= 512"):
        trace(fn, T(B, S)).at({"B": 1, "S": 513})
    with pytest.raises(AssertionError, match="too long"):
        trace(fn, T(B, S), hints={"S": 513})


@pytest.mark.parametrize(
    "body",
    [
        "try: assert s < 9\n    except AssertionError: x = x.t()",
        "try:\n        with torch.no_grad(): assert s < 9\n    except Exception: x = x.t()",
        "assert x.shape != (3, 5)",
        "assert s > 9 or b > 9",
    ],
)
def test_one_that_may_be_caught_or_met_another_way_is_a_branch(body):
    report = trace(asserting(body), T(B, S))
    assert report.guards
    assert not report.requirements


def test_an_assertion_on_values_is_taken_to_hold_but_a_branch_is_not():
    assert trace(asserting("assert (x >= 0).all()"), T(B, S)).holds({"B": 1, "S": 1})
    with pytest.raises(Undecided, match=r"model\.py:3"):
        trace(asserting("if (x >= 0).all(): x = -x"), T(B, S))


def test_the_members_of_ordered_tuples_are_compared_by_a_branch():
    report = trace(asserting("assert x.shape > (3, 5)"), T(B, S))
    assert ([str(c) for c in report.guards], [str(c) for c in report.requirements]) == (["B != 3"], ["B >= 4"])
