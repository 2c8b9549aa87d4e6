"""Runs a program with replays and the long way, and compares all that the two traces hold."""

import contextlib
from collections import Counter
from itertools import groupby
from operator import itemgetter
from unittest import mock

from meta_kernels import trace
from meta_kernels.device.replay import blocks
from meta_kernels.program.marks import Mark


def record_of(report):
    run = report._record.run

    def storage(x):
        return x.made, x.freed, [each.made for each in x.may_be], x.contents is None

    def mark(kind, value):
        if kind is Mark.RESIZE:
            return value[0].made, value[1]
        return (value[0] and value[0][1:], value[1]) if kind is Mark.CONTEXT else getattr(value, "made", value)

    contexts = [each for each in run.marks if each[1] is Mark.CONTEXT]
    marks = [each for each in run.marks if each[1] is not Mark.CONTEXT]
    marks += [next(equal) for _, equal in groupby(contexts, itemgetter(2))]

    return {
        "steps": [
            (s.op, repr((s.args, s.kwargs, s.result)), s.place[:2], [(x.step, x.version) for x in s.operands])
            for s in run.steps
        ],
        "storages": [[storage(x.storage) for x in step.results] for step in run.steps],
        "marks": sorted([(at, kind.name, mark(kind, value)) for at, kind, value in marks], key=lambda x: x[:2]),
        "conditions": [(str(each), each.origin) for each in (*report.requirements, *report.guards)],
        "assumptions": report.assumptions,
        "modules": list(report._record.module_calls().items()),
        "outputs": report.outputs,
        "peak": str(report.memory().peak),
    }


def long_way():
    return mock.patch.object(blocks.Blocks, "_context", lambda *_: None)


@contextlib.contextmanager
def counting():
    """Gives the counts of replays and refusals of each run that is made inside it."""
    runs, build = [], blocks.Blocks.__init__

    def noting(self, *args, **kwargs):
        build(self, *args, **kwargs)
        runs.append(self.counts)

    with mock.patch.object(blocks.Blocks, "__init__", noting):
        yield runs


def outcome_of(*args, **kwargs):
    try:
        return record_of(trace(*args, **kwargs))
    except RuntimeError as error:
        return {"error": (type(error), str(error))}


def compare(*args, **kwargs):
    """Returns the counts of the run that gave the answer."""
    with counting() as runs:
        short = outcome_of(*args, **kwargs)
    with long_way():
        long = outcome_of(*args, **kwargs)
    assert short.keys() == long.keys(), (short.get("error"), long.get("error"))
    for name, expected in long.items():
        if short[name] != expected and isinstance(expected, list):
            pairs = enumerate(zip(short[name], expected, strict=False))
            at = next((at for at, (a, b) in pairs if a != b), min(len(expected), len(short[name])))
            assert short[name][at : at + 1] == expected[at : at + 1], f"{name} {at}"
        assert short[name] == expected, name
    return Counter(runs[-1])
