"""`meta-kernels doctor`: what the installed torch changes for the rules."""

from __future__ import annotations

import argparse

import torch

from meta_kernels import dispatch  # noqa: F401
from meta_kernels.cli import output
from meta_kernels.cli.status import NO_ANSWER, OK
from meta_kernels.core.operators import changed_schemas, ops_without_a_rule
from meta_kernels.report.as_json import FORMAT_VERSION, dump


def print_findings(options: argparse.Namespace) -> int:
    with output.working("Looking up rules"):
        findings = {"ops_without_a_rule": ops_without_a_rule(), "changed_schemas": changed_schemas()}
    if options.json:
        output.write(dump({"format_version": FORMAT_VERSION, "torch": str(torch.__version__), **findings}))
    else:
        lines = [f"torch {torch.__version__}"]
        for kind, found in findings.items():
            lines += [f"{kind.replace('_', ' ')}: {len(found) or 'none'}", *[f"  {each}" for each in found]]
        output.write("\n".join(lines))
    return NO_ANSWER if any(findings.values()) else OK
