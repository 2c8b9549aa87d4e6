"""The entry point. torch is imported only once the flags and the file have passed."""

from __future__ import annotations

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence

from meta_kernels.cli import archive, arguments, output
from meta_kernels.cli.importing import import_module, is_reference
from meta_kernels.cli.status import INTERRUPTED, NO_ANSWER, OK, USAGE, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    try:
        options = arguments.parse(sys.argv[1:] if argv is None else argv)
        return _list_ops(options) if options.command == "ops" else _run(options)
    except UsageError as error:
        output.complain(str(error))
        return USAGE
    except KeyboardInterrupt:
        return INTERRUPTED


def _list_ops(options: argparse.Namespace) -> int:
    with output.working("Importing torch"):
        from meta_kernels.cli.ops import list_ops
    return list_ops(options)


def _run(options: argparse.Namespace) -> int:
    if options.version:
        output.write(f"meta-kernels {_version()}")
        return OK
    graph = None if is_reference(options.target) else archive.read_graph(options.target)
    with output.working(f"Loading {options.target}"):
        from meta_kernels.cli import reporting, subjects, verifying
        from meta_kernels.core.errors import UnsupportedOp

        for module in options.imports:
            import_module(module)
        program = subjects.build(options.target) if graph is None else archive.load_program(options.target, graph)
    try:
        subject = subjects.subject_of(program, options)
    except UnsupportedOp as error:  # an input that is sparse, or on a device without rules
        output.complain(str(error))
        return NO_ANSWER
    return (verifying.print_verdict if options.verify else reporting.print_report)(subject, options)


def _version() -> str:
    metadata = importlib.import_module("importlib.metadata")
    try:
        return str(metadata.version("meta-kernels"))
    except metadata.PackageNotFoundError:
        return "(not installed)"
