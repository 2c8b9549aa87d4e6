"""The flags. Nothing here imports torch."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import NoReturn

from meta_kernels.cli.status import UsageError

_USAGE = """%(prog)s model.pt2 [options]
       %(prog)s package.module:factory --input SPEC ... [options]
       %(prog)s ops [PATTERN]"""
_EPILOG = """examples:
  meta-kernels model.pt2 --dim input_ids.0=B --dim input_ids.1=S:1..512 --at B=8,S=128
  meta-kernels models.gpt:build --input 'int64[B,S]@cuda' --device cuda --html gpt.html
  meta-kernels models.gpt:build --input 'int64[B,S]' --verify --assume 'S <= 512'
  meta-kernels ops 'conv*'

exit status: 0 the program works, 1 it fails, 2 bad usage, 3 no answer
Loading a .pt2 file may run code that is in it: use only files that you trust."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if argv and argv[0] == "ops":
        return _ops_parser().parse_args(argv[1:], argparse.Namespace(command="ops"))
    options = _report_parser().parse_args(argv, argparse.Namespace(command="report"))
    if not options.verify and (options.returns or options.assume or {options.max_paths, options.timeout} != {None}):
        raise UsageError("--returns, --assume, --max-paths and --timeout go with --verify")
    if options.verify and (options.at or options.hint or options.html):
        raise UsageError("--verify covers all sizes and gives a verdict, so it takes no --at, --hint or --html")
    if options.target is None and not options.version:
        raise UsageError("name a .pt2 file or a package.module:factory (see meta-kernels --help)")
    return options


def _report_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "meta-kernels",
        _USAGE,
        "Shows the shape, dtype and device of every step of a PyTorch program, as formulas in named\n"
        "dimensions, and the conditions under which they hold. Needs no data and no GPU.",
        _EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("target", nargs="?", help="a file from torch.export.save, or a function that builds a model")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    _add_shared(parser)

    inputs = parser.add_argument_group("inputs and sizes (each flag but --device may be repeated)")
    _repeated(inputs, "--input", "[NAME=]SPEC", "an input, such as 'int64[B,S]@cuda' or use_cache=False")
    _repeated(inputs, "--dim", "[OLD=]NAME[:MIN..MAX][%K]", "name or bound a dimension: s77=B, x.1=S:1..512, H%%32")
    _repeated(inputs, "--hint", "NAME=SIZE,...", "sizes that choose the path where the program branches")
    _repeated(inputs, "--at", "NAME=SIZE,...", "also show the outputs at these sizes")
    inputs.add_argument("--device", help="trace the model as if it had been moved there")
    parser.add_argument("--html", metavar="FILE", help="also write the report as one self-contained page")

    proofs = parser.add_argument_group("proofs")
    proofs.add_argument("--verify", action="store_true", help="prove that the program works at all sizes")
    _repeated(proofs, "--returns", "[NAME=]SPEC", "the expected output; repeat it for each of several")
    _repeated(proofs, "--assume", "CONDITION", "consider only sizes where it is true, such as 'S <= 512'")
    proofs.add_argument("--max-paths", type=int, metavar="N", help="give up after this many paths")
    proofs.add_argument("--timeout", type=float, metavar="SECONDS", help="start no path after this long")
    return parser


def _ops_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "meta-kernels ops", description="Shows which overloads have a rule, and where.", allow_abbrev=False
    )
    parser.add_argument("pattern", nargs="?", default="", help="a part of the name, or a glob such as 'conv*'")
    _add_shared(parser)
    return parser


def _add_shared(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="import it first, for its custom ops and rules",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def _repeated(group: argparse._ArgumentGroup, flag: str, metavar: str, help: str) -> None:
    group.add_argument(flag, action="append", default=[], metavar=metavar, help=help)
