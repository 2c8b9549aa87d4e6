"""The flags. Nothing here imports torch."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Sequence
from typing import NoReturn

from meta_kernels.cli.status import UsageError

_USAGE = """%(prog)s model.pt2 [options]
       %(prog)s package.module:factory --input SPEC ... [options]
       %(prog)s config.json|organization/model [options]
       %(prog)s run [options] script.py [its arguments]
       %(prog)s check PATH...
       %(prog)s ops [PATTERN]
       %(prog)s doctor"""
_EPILOG = """examples:
  meta-kernels models:llama --input 'int64[B,S]' --gpu H100 --train --autocast bf16 --at S=4k --largest B
  meta-kernels config.json --gpu RTX4090 --train --at B=8,S=2k --fit
  meta-kernels config.json --gpu L4 --quantize 4bit --generate 1024 --at S=4k --largest B
  meta-kernels model.pt2 --dim input_ids.0=B --dim input_ids.1=S:1..512 --at B=8,S=128
  meta-kernels models.gpt:build --input 'int64[B,S]@cuda' --device cuda --html gpt.html
  meta-kernels models.gpt:build --input 'int64[B,S]' --verify --assume 'S <= 512'
  meta-kernels ops 'conv*'

exit status: 0 the program works, 1 it fails or does not fit, 2 bad usage, 3 no answer
Loading a .pt2 file may run code that is in it: use only files that you trust."""

# Words that can only be one more value of the flag before them.
_MORE = dict.fromkeys(("--at", "--hint"), r"\w+=[\w=,]+") | {"--input": r"(\w+=)?[\w.]+\[[^\]]*(\](@[\w:]+)?)?"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    if argv and argv[0] == "ops":
        return _ops_parser().parse_args(argv[1:], argparse.Namespace(command="ops"))
    if argv and argv[0] == "check":
        return _check_parser().parse_args(argv[1:], argparse.Namespace(command="check"))
    if argv and argv[0] == "doctor":
        return _doctor_parser().parse_args(argv[1:], argparse.Namespace(command="doctor"))
    options = _report_parser().parse_args(_regrouped(argv), argparse.Namespace(command="report"))
    if not options.verify and (options.returns or options.assume or {options.max_paths, options.timeout} != {None}):
        raise UsageError("--returns, --assume, --max-paths and --timeout go with --verify")
    if options.verify and (options.at or options.html):
        raise UsageError("--verify covers all sizes and gives a verdict, so it takes no --at or --html")
    if options.verify and (options.largest or options.capacity or options.steps):
        raise UsageError("--verify gives a verdict, so it takes no --largest, --capacity or --steps")
    others = options.verify, options.json, options.html, options.train, options.autocast, options.no_grad, options.gpu
    if options.dynamic_shapes and (any(others) or options.at or options.largest or options.device or options.shard):
        raise UsageError("--dynamic-shapes prints Python for the model as it is; it takes --input, --dim and --hint")
    if options.world_size is None and (options.shard or options.rank):
        raise UsageError("--shard and --rank go with --world-size")
    if options.tensor_parallel is not None and not options.shard:
        raise UsageError("--tensor-parallel goes with --shard")
    if options.train and options.no_grad:
        raise UsageError("--train needs gradients, so it takes no --no-grad")
    if not options.train and (options.optimizer or options.checkpoint):
        raise UsageError("--optimizer and --checkpoint go with --train")
    if not options.train and (options.accumulate or options.freeze):
        raise UsageError("--accumulate and --freeze go with --train")
    if options.generate and (options.train or options.dynamic_shapes):
        raise UsageError("--generate takes no --train or --dynamic-shapes")
    if options.fit and not (options.gpu and (options.train or options.no_grad or options.generate)):
        raise UsageError("--fit needs --gpu, and one of --train, --no-grad and --generate")
    if options.fit and (options.verify or options.largest or options.html or options.steps):
        raise UsageError("--fit prints plans, so it takes no --verify, --largest, --html or --steps")
    if options.target is None and not options.version:
        raise UsageError("name a .pt2 file, a package.module:factory or a config.json (see meta-kernels --help)")
    return options


def flags_of(options: argparse.Namespace) -> str:
    """The flags that describe the step, as a shell takes them."""
    usual, words = vars(_report_parser().parse_args([])), list[str]()
    for name, value in vars(options).items():
        if name not in ("command", "target", "fit", "json", "details") and value != usual[name]:
            flag = "--import" if name == "imports" else f"--{name.replace('_', '-')}"
            for each in value if isinstance(value, list) else [value]:
                words += [flag] if each is True else [flag, str(each)]
    return shlex.join(words)


def _count(text: str) -> int:
    found = re.fullmatch(r"0*([1-9][\d_]*)(k?)", text.lower())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive count")
    return int(found[1].replace("_", "")) << 10 * bool(found[2])


def _regrouped(argv: Sequence[str]) -> list[str]:
    """Undoes what a shell makes of `--at B=2 S=8`, and of `--input int64[B, S]` without quotes."""
    words: list[str] = []
    for at, word in enumerate(argv):
        flag = words[-2] if len(words) > 1 and words[-2] in _MORE and not word.startswith("--") else None
        if flag and words[-1].count("[") > words[-1].count("]") and any("]" in later for later in argv[at:]):
            words[-1] += f" {word}"
        elif flag and re.fullmatch(_MORE[flag], word):
            words += [flag, word]
        else:
            words.append(word)
    return words


def _report_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "meta-kernels",
        _USAGE,
        "Says whether a PyTorch program will run, whether it will fit in a GPU's memory, and what it\n"
        "returns, as formulas in named dimensions. Needs no data and no GPU.",
        _EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "target", nargs="?", help="a .pt2 file, a function that builds a model, a config.json or a hub's model"
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    _add_shared(parser)

    inputs = parser.add_argument_group("inputs and sizes (each flag but --device may be repeated)")
    _repeated(inputs, "--input", "[NAME=]SPEC", "an input, such as 'int64[B,S]@cuda' or use_cache=False")
    _repeated(inputs, "--dim", "[OLD=]NAME[:MIN..MAX][%K]", "name or bound a dimension: s77=B, x.1=S:1..512, H%%32")
    _repeated(
        inputs, "--hint", "NAME=SIZE,...", "sizes that choose the path; with --verify, a counterexample near them"
    )
    _repeated(inputs, "--at", "NAME=SIZE,...", "also show the outputs at these sizes")
    inputs.add_argument("--device", help="trace the model as if it had been moved there")
    parser.add_argument("--html", metavar="FILE", help="also write the report as one self-contained page")
    parser.add_argument("--details", action="store_true", help="print all the tables, and not one screen")
    parser.add_argument("--steps", action="store_true", help="also list every step")
    parser.add_argument("--dynamic-shapes", action="store_true", help="print dynamic_shapes for torch.export instead")
    parser.add_argument("--typical-values", action="store_true", help="follow branches on values, and list them")

    model = parser.add_argument_group("the model and its step")
    _repeated(model, "--arg", "[NAME=]VALUE", "an argument for the factory, or a field of the config; may be repeated")
    model.add_argument("--meta", action="store_true", help="build it without memory, as --gpu and --train do")
    model.add_argument("--dtype", help="cast its parameters, as to bf16")
    model.add_argument("--autocast", metavar="DTYPE", help="run its forward pass under autocast")
    model.add_argument("--train", action="store_true", help="run forward, backward and the optimizer, twice")
    model.add_argument("--optimizer", metavar="NAME[:KEY=VALUE,...]", help="AdamW unless named: sgd:momentum=0.9, none")
    model.add_argument("--checkpoint", action="store_true", help="recompute each layer's activations in backward")
    model.add_argument("--no-grad", action="store_true", help="run it for inference, in eval mode")
    model.add_argument("--accumulate", type=_count, metavar="N", help="micro-batches in a step; --at sizes one")
    model.add_argument("--lora", metavar="RANK[:LAYER,...]", help="add peft's adapters, and freeze the rest")
    _repeated(model, "--freeze", "MODULE", "do not train this submodule; may be repeated")
    model.add_argument("--quantize", type=str.lower, choices=("4bit", "8bit", "none"), help="as bitsandbytes does")
    model.add_argument("--generate", type=_count, metavar="N", help="generate N tokens after the prompt, with a cache")

    ranks = parser.add_argument_group("one rank of a distributed job")
    ranks.add_argument("--world-size", type=int, metavar="N", help="run as one of N ranks, with no process started")
    ranks.add_argument("--rank", type=int, default=0, metavar="R", help="which one; by default 0")
    ranks.add_argument("--shard", type=str.lower, choices=("fsdp", "ddp", "tp", "fsdp+tp"), help="how to shard it")
    ranks.add_argument("--tensor-parallel", type=int, metavar="K", help="for fsdp+tp, the ranks that split a layer")

    memory = parser.add_argument_group("memory")
    memory.add_argument("--gpu", metavar="NAME", help="such as H100 or A100-40GB; it implies --device cuda")
    memory.add_argument("--largest", metavar="NAME", help="find that dimension's largest size that fits")
    memory.add_argument("--capacity", metavar="BYTES", help="the memory to fit in, such as 40GB; by default the GPU's")
    memory.add_argument("--fit", action="store_true", help="look for flags with which it fits")

    proofs = parser.add_argument_group("proofs")
    proofs.add_argument("--verify", action="store_true", help="prove that the program works at all sizes")
    _repeated(proofs, "--returns", "[NAME=]SPEC", "the expected output; repeat it for each of several")
    _repeated(proofs, "--assume", "CONDITION", "consider only sizes where it is true, such as 'S <= 512'")
    proofs.add_argument("--max-paths", type=int, metavar="N", help="give up after this many paths")
    proofs.add_argument("--timeout", type=float, metavar="SECONDS", help="give up after this long")
    return parser


def _ops_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "meta-kernels ops", description="Shows which overloads have a rule, and where.", allow_abbrev=False
    )
    parser.add_argument("pattern", nargs="?", default="", help="a part of the name, or a glob such as 'conv*'")
    _add_shared(parser)
    return parser


def _check_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "meta-kernels check",
        description="Proves jaxtyping annotations for all sizes. It imports the files that have them.",
        allow_abbrev=False,
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder, or the name of a module or package")
    parser.add_argument("--build", metavar="MODULE:FUNCTION", help="it gets a class, and returns an instance or None")
    parser.add_argument(
        "--timeout", type=float, default=30.0, metavar="SECONDS", help="for each function; 30 by default"
    )
    _repeated(parser, "--set", "NAME=VALUE", "fix an axis or a parameter wherever it occurs; may be repeated")
    parser.add_argument("--verbose", action="store_true", help="also list the functions that are proved")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print JSON instead of text")
    forms.add_argument("--sarif", action="store_true", help="print SARIF 2.1.0 instead of text")
    return parser


def _doctor_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "meta-kernels doctor", description="Lists what has no answer on the installed torch.", allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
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


def _repeated(group: argparse._ActionsContainer, flag: str, metavar: str, help: str) -> None:
    group.add_argument(flag, action="append", default=[], metavar=metavar, help=help)
