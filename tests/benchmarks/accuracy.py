"""The rules and FakeTensor, each held against eager on the calls that torch's own samples reach.

Usage: python -m tests.benchmarks.accuracy [PATTERN]     the pattern picks overloads, whose misses are then listed
"""

import logging
import random
import re
import sys
import warnings
from collections import Counter
from functools import partial

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses import fake_tensor
from torch.fx.experimental import symbolic_shapes

from meta_kernels import ShapeError, TensorSpec, infer
from meta_kernels.core.spec import storage_span
from meta_kernels.tensors.trees import map_tree
from meta_kernels.testing.calls import run
from meta_kernels.testing.differences import difference
from symbolic import Dim
from tests.harness import variations
from tests.harness.calls import spec_of
from tests.harness.checks import SEED, vary
from tests.harness.eager import Refusal, verdicts
from tests.harness.reached import reached_calls

PER_OP = 8
REFUSED, SILENT = "refused", "no answer"  # an engine gives one of these, or its result in a list
_FAKE_HAS_NO_ANSWER = (
    fake_tensor.UnsupportedOperatorException,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    symbolic_shapes.GuardOnDataDependentSymNode,
)


def ours(call, specs, hints):
    """A function from sizes to the answer there."""
    try:
        if not hints:
            args, kwargs = call.with_tensors(specs).bind(lambda x: x)
            result = [infer(call.op, *args, **kwargs)]
            return lambda sizes: result
        report = run(call, specs, hints)
    except Exception as error:
        outcome = REFUSED if isinstance(error, ShapeError) else SILENT
        return lambda sizes: outcome
    return lambda sizes: [report.at(sizes)] if report.holds(sizes) else SILENT if report.guards else REFUSED


def theirs(call, specs, hints):
    """The same from FakeTensor, as torch.compile sets it up."""
    env = symbolic_shapes.ShapeEnv()
    mode = fake_tensor.FakeTensorMode(shape_env=env, allow_fallback_kernels=False, allow_non_fake_inputs=True)
    dynamic = symbolic_shapes.DimDynamic.DYNAMIC
    symbols = {name: env.create_symbol(hint, ConstantSource(name), dynamic) for name, hint in hints.items()}
    numbers = {name: env.create_symintnode(symbol, hint=hints[name]) for name, symbol in symbols.items()}

    def fake(x):
        def size(formula):
            """A formula prints as Python."""
            return formula if type(formula) is int else eval(str(formula), {}, dict(numbers))

        if hints:
            meta = torch.empty_strided(
                list(map(size, x.shape)), list(map(size, x.stride)), dtype=x.dtype, device="meta"
            )
        else:
            meta = torch.empty(x.storage_offset + storage_span(x), dtype=x.dtype, device="meta")
            meta = meta.as_strided(x.shape, x.stride, x.storage_offset)
        meta = meta.conj() if x.is_conj else meta
        return fake_tensor.FakeTensor(mode, (meta._neg_view() if x.is_neg else meta).detach(), x.device)

    try:
        args, kwargs = call.with_tensors(specs).bind(fake)
        with mode, enable_python_dispatcher():
            result = call.op(*args, **kwargs)
    except Exception as error:
        lacks_kernel = isinstance(error, NotImplementedError) and "Meta" in str(error)
        outcome = SILENT if lacks_kernel or isinstance(error, _FAKE_HAS_NO_ANSWER) else REFUSED
        return lambda sizes: outcome
    conditions = [guard.expr for guard in env.guards]
    conditions += [check.expr for group in env.deferred_runtime_asserts.values() for check in group]
    return partial(_fake_answer, result, symbols, conditions)


def _fake_answer(result, symbols, conditions, sizes):
    point = {symbols[name]: sympy.Integer(size) for name, size in sizes.items()}
    if 1 in sizes.values() or any(condition.xreplace(point) == sympy.false for condition in conditions):
        return SILENT

    def value(n):
        if not isinstance(n, torch.SymInt):
            return n
        there = sympy.sympify(n.node.expr.xreplace(point))
        return int(there) if there.is_number else Dim(re.sub(r"\W", "_", f"u{there}"), min=0)

    def spec(x):
        if not isinstance(x, torch.Tensor):
            return value(x)
        layout = list(map(value, x.stride())), value(x.storage_offset())
        return TensorSpec(map(value, x.shape), x.dtype, x.device, *layout, is_conj=x.is_conj(), is_neg=x.is_neg())

    return [map_tree(spec, result)]


def outcomes(engine, case):
    """For each probe of a case: "right", "wrong", no answer, or refused although eager accepts it."""
    call, specs, hints, probes = case
    answer = engine(call, specs, hints)

    def outcome(sizes, want):
        got = answer(sizes)
        if got == SILENT:
            return SILENT
        if isinstance(want, Refusal) or got == REFUSED:
            return "wrong" if got != REFUSED else "right" if isinstance(want, Refusal) else REFUSED
        is_read = isinstance(got[0], (torch.SymFloat, torch.SymBool, Dim))  # a value of a tensor, which has no shape
        return "right" if is_read or not difference(want[0], got[0], sizes) else "wrong"

    return [outcome(sizes, want) for _, sizes, want in probes]


def cases(calls):
    """Each is a call, its tensors, hints, and probes: a row of the table, sizes, and eager's verdict there."""
    valid = [(call, want) for call, want in zip(calls, verdicts(calls), strict=True) if isinstance(want, list)]
    changed, symbolic = [], []
    for call, _ in valid:
        rng = random.Random(f"{SEED} {call}")
        other_dtypes = variations.dtypes(call, rng, 1) if call.tensors else []
        changed += [
            ("Dtypes that eager refuses", other) for other in rng.sample(other_dtypes, min(1, len(other_dtypes)))
        ]
        others = vary(call.without("dtype"), rng, 1)
        changed += [("Shapes or arguments that eager refuses", other) for other in others]
        if call.tensors and all(isinstance(x, TensorSpec) for x in call.tensors) and rng.random() < 0.5:
            specs, (own, *probes) = variations.resized(call)
            symbolic += [(call, specs, own[0], rng.sample(probes, min(3, len(probes))))] if own[0] else []
    for call, want in valid:
        yield call, list(map(spec_of, call.tensors)), {}, [("Valid calls", {}, want)]
    for (row, call), want in zip(changed, verdicts([call for _, call in changed]), strict=True):
        if want is not None:
            row = row if isinstance(want, Refusal) else "Valid calls with a layout, dtype, shape or argument changed"
            yield call, list(map(spec_of, call.tensors)), {}, [(row, {}, want)]
    wanted = iter(verdicts([probe for *_, probes in symbolic for _, probe in probes]))
    for call, specs, hints, probes in symbolic:
        rows = [(_symbolic_row(sizes), sizes, next(wanted)) for sizes, _ in probes]
        yield call, specs, hints, [row for row in rows if isinstance(row[2], list)]


def _symbolic_row(sizes):
    return "The same, with a size of 1" if 1 in sizes.values() else "One symbolic answer, at other sizes of 2 or more"


def main(pattern=""):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    found = list(cases([call for call in reached_calls(PER_OP) if re.search(pattern, call.name)]))
    counts = {}
    for engine in (ours, theirs):
        for case, results in zip(found, verdicts(found, partial(outcomes, engine)), strict=True):
            for (row, sizes, want), result in zip(case[3], results or [SILENT] * len(case[3]), strict=True):
                counts.setdefault(row, {ours: Counter(), theirs: Counter()})[engine][result] += 1
                if pattern and engine is ours and result != "right":
                    print(f"[{result}] {case[0]} {sizes or ''}\n    eager {want}")
    print(f"{len({case[0].name for case in found}):,} overloads, torch {torch.__version__}, seed {SEED}\n")
    print("| Checks | Number | meta-kernels | FakeTensor |\n|---|---|---|---|")
    for row, by_engine in counts.items():
        cells = [f"{count['right'] / count.total():.2%}, {count['wrong']:,} wrong" for count in by_engine.values()]
        print(f"| {row} | {by_engine[ours].total():,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
