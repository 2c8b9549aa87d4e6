"""Compares our answers with eager's verdicts."""

import builtins
import os
import random

import pytest
import torch

from meta_kernels import ShapeError
from meta_kernels.testing.calls import run
from meta_kernels.testing.differences import difference
from tests.harness import variations
from tests.harness.calls import spec_of
from tests.harness.eager import Refusal, verdicts

SEED = os.environ.get("TEST_SEED", "0")
COUNT = int(os.environ.get("TEST_VARIATIONS", "4"))  # of each kind, for each call


def matches_eager(calls):
    """A test of the calls, their variations and their other forms: `test_eager = matches_eager(CALLS)`."""
    by_op = {}
    for call in calls:
        by_op.setdefault(call.name, []).append(call)

    @pytest.mark.parametrize("name", by_op)
    def test(name):
        if by_op[name][0].op is None:
            pytest.skip(f"torch {torch.__version__} has no {name}")
        found = faults(by_op[name])
        if found:
            pytest.fail(f"{len(found)} faults:\n" + "\n".join(found[:6]), pytrace=False)

    return test


def faults(calls):
    """Forking is the main cost, so eager is asked once about the calls, and once about all their variations."""
    stated = [call for call in calls if call.expected is not None]
    found = concrete_faults(
        stated,
        [
            Refusal("RuntimeError", "") if call.expected[:1] == (ShapeError,) else [list(call.expected)]
            for call in stated
        ],
    )
    calls = [call for call in calls if call.expected is None and call.is_on_cpu]  # tests/cuda replays the others
    varied, symbolic = [], []
    for call, want in zip(calls, verdicts(calls), strict=True):
        if want is None:
            found.append(f"{call}\n    eager crashed, or failed on the values; pass real tensors")
        elif own := concrete_faults([call], [want], check_kind=True):
            found += own
        elif not isinstance(want, Refusal):
            rng = random.Random(f"{SEED} {call}")
            varied += vary(call, rng, COUNT) + (variations.forms(call, want[0]) if "form" in call.varies else [])
            if "symbolic" in call.varies and call.tensors:
                laid_out = [call, *variations.layouts(call, rng, 2 if "layout" in call.varies else 0)]
                symbolic += [(other, *variations.resized(other)) for other in laid_out]
    symbolic = [(call, specs, probes) for call, specs, probes in symbolic if probes[0][0]]
    answers = iter(verdicts(varied + [probe for _, _, probes in symbolic for _, probe in probes]))
    found += concrete_faults(varied, [next(answers) for _ in varied])
    for call, specs, probes in symbolic:
        found += symbolic_faults(call, specs, probes, [next(answers) for _ in probes])
    return found


def vary(call, rng, count):
    kinds = (
        {"layout": variations.layouts, "dtype": variations.dtypes, "shape": variations.shapes} if call.tensors else {}
    )
    kinds["argument"] = variations.arguments
    varied = [other for kind, make in kinds.items() if kind in call.varies for other in make(call, rng, count)]
    return list({str(other): other for other in varied}.values())


def concrete_faults(calls, wanted, check_kind=False):
    found = []
    for call, want in zip(calls, wanted, strict=True):
        if want is None:
            continue
        try:
            got = (report := run(call, map(spec_of, call.tensors))).outputs
        except ShapeError as error:
            got = error
        except Exception as error:
            error.add_note(str(call))
            raise
        if isinstance(want, Refusal) and isinstance(got, ShapeError):
            fault = check_kind and not isinstance(got, getattr(builtins, want.kind)) and "exception class"
        elif isinstance(got, ShapeError) and not check_kind and any(words in got.reason for words in call.stricter):
            fault = None
        elif isinstance(want, Refusal) or isinstance(got, ShapeError):
            fault = "accepted" if isinstance(want, Refusal) else "refused"
        else:
            fault = difference(want[0], got, {}, every_stride=True)
            if fault == "stride or offset" and report.guards and any(a.is_out for a in call.op._schema.arguments):
                fault = None  # values gave the result the shape of its `out`, which the guard rules out
        if fault:
            found.append(f"[{fault}] {call}\n    eager {want}\n    ours  {getattr(got, 'reason', got)}")
    return found


def symbolic_faults(call, specs, probes, wanted):
    """One symbolic answer must be eager's wherever it claims to hold, and must hold where it was made."""
    hints = probes[0][0]
    if not isinstance(wanted[0], list):
        return []
    try:
        report = run(call, specs, hints)
    except ShapeError as error:
        return [f"[symbolic: refused] {call}\n    {error}"]
    found = []
    for (sizes, probe), want in zip(probes, wanted, strict=True):
        fault = None
        if want is not None and report.holds(sizes):
            fault = "accepted" if isinstance(want, Refusal) else difference(want[0], report.at(sizes), sizes)
        elif sizes is hints:
            fault = "does not hold at its hints"
        elif isinstance(want, list) and "shape" in call.varies and not report.guards:
            fault = "needless requirement"
        if fault:
            conditions = f"requires {list(map(str, report.requirements))}, guards {list(map(str, report.guards))}"
            found.append(f"[symbolic: {fault}] {probe}\n    eager {want}\n    ours  {report.outputs}; {conditions}")
    return found
