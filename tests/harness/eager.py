"""Asks real eager PyTorch, in a child process, since a bad argument can crash a kernel."""

import gc
import os
import pickle
import re
import signal
import warnings
from dataclasses import dataclass

import torch

from meta_kernels import TensorSpec
from meta_kernels.report.trees import map_tree
from tests.harness.calls import spec_of

_BY_VALUE = re.compile(
    r"out of bounds|index out of range in self|ZeroDivision|distribution \(|singular|positive-definite", re.I
)


@dataclass(frozen=True)
class Refusal:
    kind: str  # the nearest built-in exception class
    message: str


def materialise(x, fill=0):
    if isinstance(x, torch.Tensor):
        return x.clone(memory_format=torch.preserve_format)
    extent = x.storage_offset + (
        0 if 0 in x.shape else 1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride, strict=True))
    )
    is_real = x.dtype.is_floating_point or x.dtype.is_complex
    flat = torch.rand(extent) * 0.8 + 0.1 if is_real else torch.full((extent,), fill)
    tensor = flat.to(x.dtype).to(x.device).as_strided(x.shape, x.stride, x.storage_offset)
    tensor = tensor.conj() if x.is_conj else tensor
    return tensor._neg_view() if x.is_neg else tensor


def verdict(call):
    """Eager's results as specs, a Refusal, or None where the values made it fail."""
    for fill in (0, 1):
        torch.default_generator.manual_seed(fill)
        args, kwargs = call.bind(lambda x, fill=fill: materialise(x, fill))
        try:
            return [map_tree(spec_of, call.op(*args, **kwargs))]
        except Exception as error:
            kind = next(c.__name__ for c in type(error).__mro__ if c.__module__ == "builtins")
            refusal = Refusal(kind, str(error).partition("\n")[0][:200])
            by_value = isinstance(error, torch.linalg.LinAlgError) or _BY_VALUE.search(refusal.message)
    has_values = any(not isinstance(x, TensorSpec) or x.dtype != call.tensors[0].dtype for x in call.tensors)
    return None if by_value and (has_values or "out of bounds" not in refusal.message) else refusal


def verdicts(calls):
    """A verdict for each call. It is None also where eager crashed or hung."""
    found = []
    while len(found) < len(calls):
        read, write = os.pipe()
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            _serve(calls[len(found) :], write)
        os.close(write)
        with os.fdopen(read, "rb") as pipe:
            while pipe.peek(1):
                found.append(pickle.load(pipe))
        os.waitpid(child, 0)
        found += [None][: len(calls) - len(found)]
    return found


def _serve(calls, write):
    try:
        gc.disable()  # a collection would copy every page of the parent
        warnings.simplefilter("ignore")
        for number in (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1)
        os.dup2(quiet, 2)
        for call in calls:
            signal.alarm(30)
            os.write(write, pickle.dumps(verdict(call)))
    finally:
        os._exit(0)
