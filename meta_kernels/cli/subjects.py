"""The program that the command was pointed at, with its inputs."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram

from meta_kernels.cli.default_inputs import default_inputs
from meta_kernels.cli.dimensions import Dimensions, dims_in
from meta_kernels.cli.formulas import reading
from meta_kernels.cli.importing import config_file
from meta_kernels.cli.models import is_weightless, mismatch
from meta_kernels.cli.specs import parse_device, parse_value, split_name
from meta_kernels.cli.status import UsageError
from meta_kernels.cli.stepping import stepped
from meta_kernels.core.spec import CPU, TensorSpec, as_device
from meta_kernels.graphs.entry import propagate
from meta_kernels.graphs.exported import own_inputs
from meta_kernels.report.report import Report
from meta_kernels.tensors.trees import leaves
from meta_kernels.tracing.entry import trace
from symbolic import Dim

# Keyword arguments that never reach the program.
_OF_TRACE = ("hints", "device")
_OF_VERIFY = ("returns", "assume", "max_paths", "timeout")
_OF_TUNING = ("lora", "quantize", "freeze", "generate")


@dataclass
class Subject:
    program: Any  # an ExportedProgram, or a module or function
    inputs: list[Any]
    keywords: dict[str, Any] = field(default_factory=dict)
    device: torch.device | None = None
    model: Any = None  # the module or function, without the step round it

    @property
    def is_exported(self) -> bool:
        return isinstance(self.program, ExportedProgram)

    @property
    def specs(self) -> list[TensorSpec]:
        return [x for x in leaves([self.inputs, self.keywords]) if isinstance(x, TensorSpec)]

    @property
    def dims(self) -> dict[str, Dim]:
        return {dim.name: dim for dim in dims_in(leaves([self.inputs, self.keywords]))}

    def dim(self, name: str) -> Dim:
        if name not in self.dims:
            raise ValueError(f"no input has a dimension {name}; the dimensions are: {', '.join(self.dims) or 'none'}")
        return self.dims[name]

    def run(self, hints: dict[str, int]) -> Report:
        if self.is_exported:
            return propagate(self.program, *self.inputs, hints=hints)
        return trace(self.program, *self.inputs, hints=hints, device=self.device, **self.keywords)


def subject_of(program: Any, options: argparse.Namespace) -> Subject:
    own = own_inputs(program) if isinstance(program, ExportedProgram) else None
    dimensions = Dimensions(options.dim, own)
    subject = _traced(program, dimensions, options) if own is None else _exported(program, own, dimensions, options)
    for name in sorted(dimensions.declared):
        with reading("--dim", name):
            subject.dim(name)
    return subject


def _exported(program: Any, own: dict[str, Any], dimensions: Dimensions, options: argparse.Namespace) -> Subject:
    for flag in ("device", "train", "autocast", "no_grad", "dtype", "arg", "shard", *_OF_TUNING):
        if getattr(options, flag):
            raise UsageError(
                f"--{flag.replace('_', '-')} is for a module; an exported program has its own written into it"
            )
    inputs = {name: dimensions.renamed(value) for name, value in own.items()}
    in_order, replaced = iter(own), set()
    for text in options.input:
        with reading("--input", text):
            name, value = split_name(text)
            name = name or next(in_order, None)
            if name not in own:
                raise ValueError(f"the program's inputs are: {', '.join(own) or 'none'}")
            if name in replaced:
                raise ValueError(f"{name} is given twice")
            replaced.add(name)
            inputs[name] = parse_value(value, dimensions, getattr(own[name], "device", CPU))
            if isinstance(inputs[name], (list, tuple, dict)) or (
                isinstance(inputs[name], TensorSpec) != isinstance(own[name], TensorSpec)
            ):
                raise ValueError(f"{name} was exported as {own[name]}")
    return Subject(program, list(inputs.values()))


def _traced(program: Any, dimensions: Dimensions, options: argparse.Namespace) -> Subject:
    with reading("--device", options.device):
        device = parse_device(options.device) if options.device else as_device("cuda") if options.gpu else None
        if options.gpu and device and device.type != "cuda":
            raise ValueError("--gpu puts the model on a GPU")
    subject = Subject(program, [], {}, device or (CPU if is_weightless(options) else None), program)
    has_defaults = config_file(options.target) and not options.input
    for text in default_inputs(program, is_generating=bool(options.generate)) if has_defaults else options.input:
        with reading("--input", text):
            name, written = split_name(text)
            value = parse_value(written, dimensions, subject.device or CPU)
            if name is None:
                subject.inputs.append(value)
            elif name in subject.keywords:
                raise ValueError(f"{name} is given twice")
            elif name in _OF_TRACE or (options.verify and name in _OF_VERIFY):
                raise ValueError(f"an input called {name} must be given by position")
            else:
                subject.keywords[name] = value
    if problem := mismatch(program, subject.inputs, subject.keywords):
        raise UsageError(f"the --input flags do not fit {options.target}: {problem}")
    subject.program = stepped(program, subject.device or CPU, options)
    if options.shard:  # only the shards go to the device
        subject.device = None
    return subject
