"""The entry point. torch is imported only once the flags and the file have passed."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from types import ModuleType

import meta_kernels
from meta_kernels.cli import archive, arguments, output, running
from meta_kernels.cli.importing import (
    config_file,
    fetch_config,
    import_module,
    is_hub_name,
    is_reference,
    refuse_near_misses,
)
from meta_kernels.cli.status import INTERRUPTED, NO_ANSWER, OK, USAGE, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    try:
        words = sys.argv[1:] if argv is None else argv
        if words and words[0] == "run":
            return running.run(words[1:])
        options = arguments.parse(words)
        if options.command == "doctor":
            return _doctor(options)
        if options.command == "check":
            return _check(options)
        with ExitStack() as world:
            return _list_ops(options) if options.command == "ops" else _run(options, world)
    except UsageError as error:
        output.complain(str(error))
        return USAGE
    except KeyboardInterrupt:
        return INTERRUPTED


def _list_ops(options: argparse.Namespace) -> int:
    with output.working("Importing torch"):
        from meta_kernels.cli.ops import list_ops
    return list_ops(options)


def _doctor(options: argparse.Namespace) -> int:
    with output.working("Importing torch"):
        from meta_kernels.cli.doctor import print_findings
    return print_findings(options)


def _check(options: argparse.Namespace) -> int:
    with output.working("Importing torch"):
        from meta_kernels.cli.checking import check
    return check(options)


def _run(options: argparse.Namespace, world: ExitStack) -> int:
    if options.version:
        output.write(f"meta-kernels {_version()}")
        return OK
    if is_hub_name(options.target):
        options.target = fetch_config(options.target)
    is_built = is_reference(options.target) or config_file(options.target)
    if not is_built:
        refuse_near_misses(options.target)
    graph = None if is_built else archive.read_graph(options.target)
    with output.working(f"Loading {options.target}"):
        from meta_kernels.cli import models, reporting, subjects, verifying
        from meta_kernels.cli.formulas import reading
        from meta_kernels.core.errors import UnsupportedOp

        on_gpu = _target(options.gpu, options.capacity) if options.gpu else nullcontext()
        if options.world_size is not None:
            from meta_kernels.distributed import fake_world

            with reading("--world-size", str(options.world_size)):
                world.enter_context(fake_world(options.world_size, options.rank))
        for module in options.imports:
            import_module(module)
    try:
        with output.working(f"Loading {options.target}"):
            program = models.build(options) if graph is None else archive.load_program(options.target, graph)
        _require_not_an_input(options)
        subject = subjects.subject_of(program, options)
        if options.dynamic_shapes:
            return reporting.print_dynamic_shapes(subject, options)
        with on_gpu, meta_kernels.typical_values() if options.typical_values else nullcontext():
            if options.fit:
                from meta_kernels.cli.fitting import print_plans

                return print_plans(subject, options)
            return (verifying.print_verdict if options.verify else reporting.print_report)(subject, options)
    except UnsupportedOp as error:  # an input that is sparse, or on a device without rules
        output.complain(str(error))
    except SystemExit as error:  # the program's own exit status must not pass for ours
        output.complain(f"the program called sys.exit({error.code!r}) before its end")
    return NO_ANSWER


def _target(gpu: str, capacity: str | None) -> AbstractContextManager[object]:
    from meta_kernels.core.target import GPUS, find_target, named_capability

    try:
        card = find_target(gpu)
    except ValueError:
        raise UsageError(
            f"--gpu {gpu!r}: the known GPUs are {', '.join(GPUS)}. "
            "For another, give one of its architecture and the memory to fit in, as in --gpu sm_89 --capacity 23GB"
        ) from None
    is_other_card = capacity and named_capability(gpu)
    return meta_kernels.target(replace(card, name="sm_{}{}".format(*card.capability)) if is_other_card else card)


def _require_not_an_input(options: argparse.Namespace) -> None:
    if options.html and os.path.isfile(options.html):
        sources = [
            vars(module).get("__file__") for module in list(sys.modules.values()) if isinstance(module, ModuleType)
        ]
        for path in (config_file(options.target), options.target, *sources):
            if path and os.path.isfile(path) and os.path.samefile(path, options.html):
                raise UsageError(f"--html would overwrite {options.html}, which the command reads")


def _version() -> str:
    metadata = importlib.import_module("importlib.metadata")
    try:
        return str(metadata.version("meta-kernels"))
    except metadata.PackageNotFoundError:
        return "(not installed)"
