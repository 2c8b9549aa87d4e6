"""Builds the model that the command was pointed at: by the user's factory, or from a transformers config."""

from __future__ import annotations

import argparse
import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils.weak import WeakIdKeyDictionary

from meta_kernels.cli.configs import model_from_config
from meta_kernels.cli.formulas import reading
from meta_kernels.cli.importing import config_file, resolve
from meta_kernels.cli.specs import parse_dtype, parse_literal, split_name
from meta_kernels.cli.status import UsageError, one_line
from meta_kernels.cli.tuning import adapt


def build(options: argparse.Namespace) -> Any:
    target, named = options.target, [split_name(text, is_dotted=True) for text in options.arg]
    args = [parse_literal(text) for name, text in named if name is None]
    kwargs = {name: parse_literal(text) for name, text in named if name is not None}
    with reading("--dtype", options.dtype):
        dtype = parse_dtype(options.dtype) if options.dtype else None
        if dtype and not dtype.is_floating_point:
            raise ValueError("it casts a module's parameters to a floating-point dtype")
    if (path := config_file(target)) and args:
        raise UsageError("--arg changes a field of the config, so write NAME=VALUE")
    with _without_weights() if is_weightless(options) else contextlib.nullcontext():
        model = model_from_config(path, kwargs, dtype) if path else _from_factory(target, args, kwargs)
        if dtype and not path:
            _cast(model, dtype)
        adapt(model, options)
    return model


def _cast(model: Any, dtype: torch.dtype) -> None:
    if not isinstance(model, nn.Module):
        raise UsageError("--dtype casts a module's parameters, and there is no module")
    for parameter in model.parameters():  # buffers keep theirs, as when a model is loaded in that dtype
        parameter.data = parameter.data.to(dtype) if parameter.is_floating_point() else parameter.data


def is_weightless(options: argparse.Namespace) -> bool:
    flags = options.meta, options.gpu, options.train, options.largest, options.shard, options.quantize, options.lora
    return any(flags) or bool(config_file(options.target))


@contextlib.contextmanager
def _without_weights() -> Iterator[None]:
    """Parameters go to the meta device before they are filled. Buffers keep their values, which may be indices."""

    def to_meta(module: nn.Module, name: str, parameter: Any) -> nn.Parameter | None:
        if type(parameter) is not nn.Parameter or parameter.is_meta:
            return None
        if parameter not in moved:  # one that is registered twice stays tied
            moved[parameter] = nn.Parameter(parameter.data.to("meta"), parameter.requires_grad)
        return moved[parameter]  # type: ignore[no-any-return]

    moved = WeakIdKeyDictionary()
    with nn.modules.module.register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        yield


def _from_factory(reference: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A module, or a function that needs arguments and got no --arg, is the program itself. Anything else is called."""
    found = resolve(reference)
    is_ready = isinstance(found, (nn.Module, ExportedProgram)) or not callable(found)
    needs_arguments = args or kwargs or inspect.isclass(found)
    if needs_arguments and (problem := "it is no factory" if is_ready else mismatch(found, args, kwargs)):
        raise UsageError(f"the --arg flags do not fit {reference}: {problem}")
    if not is_ready and mismatch(found, args, kwargs) is None:
        try:
            found = found(*args, **kwargs)
        except (Exception, SystemExit) as error:
            raise UsageError(f"{reference}() raised {one_line(error)}") from None
    if not callable(found):
        raise UsageError(f"{reference} gives {type(found).__name__}, not a module, function or exported program")
    return found


def mismatch(function: Any, inputs: list[Any], keywords: dict[str, Any]) -> str | None:
    try:
        inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function).bind(
            *inputs, **keywords
        )
    except TypeError as error:
        return str(error)
    except ValueError:  # a built-in function, which shows no signature
        return None if inputs or keywords else "it needs inputs"
    return None
