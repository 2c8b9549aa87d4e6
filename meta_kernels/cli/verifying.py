"""`--verify`."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

from meta_kernels.cli import output
from meta_kernels.cli.formulas import parse_condition, reading
from meta_kernels.cli.reporting import parse_sizes
from meta_kernels.cli.specs import parse_value, split_name
from meta_kernels.cli.status import FAILS, NO_ANSWER, OK, UsageError
from meta_kernels.cli.subjects import Subject
from meta_kernels.core.spec import CPU
from meta_kernels.report.as_json import FORMAT_VERSION, dump
from meta_kernels.report.values import fields_of, printable
from meta_kernels.testing import Verdict, verify

STATUS = {"proved": OK, "refuted": FAILS, "unknown": NO_ANSWER}


def print_verdict(subject: Subject, options: argparse.Namespace) -> int:
    assumed, hints = [], parse_sizes(subject, "--hint", options.hint)
    for text in options.assume:
        with reading("--assume", text):
            assumed.append(parse_condition(text, subject.dim))
    given = {"device": subject.device, "max_paths": options.max_paths, "timeout": options.timeout}
    keywords = subject.keywords | {name: value for name, value in given.items() if value is not None}
    with output.working("Following every path"):
        returns = _expected(subject, options.returns)
        try:
            verdict = verify(subject.program, *subject.inputs, returns=returns, assume=assumed, **keywords)
        except (ValueError, TypeError) as error:  # those of the program itself end up in the verdict
            raise UsageError(str(error)) from None
        nearby = verdict.near(hints) if hints else verdict
        account = str(verdict)
        if nearby.counterexample != verdict.counterexample:
            account += f"\nnear the hints, {nearby}"
    if options.json:
        near = {"near_hints": nearby.counterexample if hints else None}
        output.write(dump({"format_version": FORMAT_VERSION, **verdict_keys(verdict), **near}))
    else:
        output.write("\n".join(map(printable, account.split("\n"))))
    return STATUS[verdict.status]


def verdict_keys(verdict: Verdict) -> dict[str, Any]:
    return {
        "status": verdict.status,
        "counterexample": verdict.counterexample,
        "works_if": str(verdict.works_if),
        "reason": verdict.reason,
        "limits": list(map(str, verdict.limits)),
        "assumptions": list(map(str, verdict.assumptions)),
        "is_exhaustive": verdict.is_exhaustive,
    }


def _expected(subject: Subject, texts: list[str]) -> Any:
    """One value for the whole output, several for a tuple, or some of its members by name."""
    devices = [x.device for x in subject.specs]
    in_order: list[Any] = []
    by_name: dict[str | int, Any] = {}
    for text in texts:
        with reading("--returns", text):
            name, written = split_name(text)
            value = parse_value(written, subject.dim, subject.device or next(iter(devices), CPU))
            if name is None:
                in_order.append(value)
            elif (key := int(name) if name.isdecimal() else name) in by_name:
                raise ValueError(f"{name} is given twice")
            else:
                by_name[key] = value
    if in_order and by_name:
        raise UsageError("--returns: name every output that you give, or none")
    if by_name:
        return dict.fromkeys(_members(subject, by_name)) | by_name
    return tuple(in_order) if len(in_order) > 1 else next(iter(in_order), None)


def _members(subject: Subject, wanted: dict[str | int, Any]) -> list[Any]:
    """The keys of the output, so that those which were not named can be left open."""
    outputs: Any = wanted
    with contextlib.suppress(Exception):  # verify meets the failure again, and explains it
        outputs = subject.run({}).outputs
    if isinstance(outputs, (list, tuple)):
        keys: list[Any] = list(range(len(outputs)))
    else:
        keys = list(outputs if isinstance(outputs, dict) else fields_of(outputs) or ())
    for name in wanted:
        if name not in keys:
            raise UsageError(
                f"--returns: the output has no {name}; its members are: {', '.join(map(str, keys)) or 'none'}"
            )
    return keys
