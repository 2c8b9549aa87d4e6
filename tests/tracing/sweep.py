"""Runs torch's own OpInfo and ModuleInfo samples through `trace`, and holds each answer against eager.

`python -m tests.tracing.sweep [SAMPLES] [REGEX]` prints every fault, and also the guards.
"""

import contextlib
import functools
import gc
import itertools
import os
import pickle
import random
import re
import signal
import sys
import warnings
from dataclasses import dataclass, replace

import torch

from meta_kernels import ShapeError, TensorSpec, trace
from meta_kernels.tensors.trees import leaves, map_tree
from tests.harness import variations
from tests.harness.calls import Call, spec_of
from tests.harness.checks import SEED, difference
from tests.harness.eager import Refusal, verdict


@dataclass(frozen=True)
class Sample(Call):
    """A call of a Python function, with real tensors."""

    function: object = None
    is_bad: bool = False

    @property
    def op(self):
        return self.function


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str
    detail: str
    sample: str

    def __str__(self):
        return f"{self.name} [{self.kind}] {self.detail}\n      {self.sample}"


@functools.cache
def subjects():
    """By name, a function that yields the samples."""
    with _torch_left_as_it_was():
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db

    ops = {info.full_name: functools.partial(_op_samples, info) for info in op_db if info.supported_dtypes("cpu")}
    return ops | {info.name: functools.partial(_module_samples, info) for info in module_db}


@contextlib.contextmanager
def _torch_left_as_it_was():
    """Importing torch's test suite seeds the generator and freezes the backends' flags."""
    flags = torch.backends.flags_frozen.__globals__
    allowed = flags["__allow_nonbracketed_mutation_flag"]
    with torch.random.fork_rng(), warnings.catch_warnings(action="ignore"):
        yield
    flags["__allow_nonbracketed_mutation_flag"] = allowed


def _some(samples, rng, count):
    found = []
    with contextlib.suppress(ImportError):  # some generators need SciPy
        found.extend(itertools.islice(samples(), 60))
    return rng.sample(found, min(count, len(found)))


def _op_samples(info, rng, count):
    def sample(s, is_bad=False):
        return Sample(info.full_name, (s.input, *s.args), s.kwargs, function=info.op, is_bad=is_bad)

    dtypes = [d for d in (torch.float32, torch.complex64, torch.int64) if d in info.supported_dtypes("cpu")]
    for dtype, share in zip(dtypes, (count, count // 4, count // 4), strict=False):
        grad = info.supports_autograd and dtype is not torch.int64
        samples = functools.partial(info.sample_inputs, "cpu", dtype, requires_grad=grad)
        yield from map(sample, _some(samples, rng, share) if share else ())
    if info.error_inputs_func:
        for bad in _some(lambda: info.error_inputs("cpu"), rng, 4 * count):
            yield sample(bad.sample_input, is_bad=True)


def _module_samples(info, rng, count):
    for training in (True, False):
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": training}
        for s in _some(functools.partial(info.module_inputs_func, info, **options), rng, (count + 1) // 2):
            if s.forward_input is not None:
                module = info.module_cls(*s.constructor_input.args, **s.constructor_input.kwargs).train(training)
                yield Sample(info.name, s.forward_input.args, s.forward_input.kwargs, function=module)


def with_backward(sample):
    """The sample's results, and the gradients of its inputs and parameters."""
    wanted = [x.requires_grad for x in sample.tensors]

    def run(*args, **kwargs):
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        inputs = [x.requires_grad_() for x, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]
        results = sample.function(*args, **kwargs)
        inputs += sample.function.parameters() if isinstance(sample.function, torch.nn.Module) else []
        outputs = [x for x in leaves(results) if isinstance(x, torch.Tensor) and x.requires_grad]
        seeds = [x.new_ones(x.shape) for x in outputs]
        return results, outputs and torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)

    return replace(sample, function=run)


def _without_grad(sample):
    """The sample's results, and which of them share memory with which inputs."""

    def memories(tree):
        tensors = [x for x in leaves(tree) if isinstance(x, torch.Tensor)]
        return [x.memory if hasattr(x, "memory") else x.untyped_storage()._cdata for x in tensors]

    @torch.no_grad()
    def run(*args, **kwargs):
        results = sample.function(*args, **kwargs)
        return results, str([[int(a == b) for b in memories((args, kwargs))] for a in memories(results)])

    return replace(sample, function=run)


def _copied(x):
    """With the same layout, in memory of its own."""
    twin = x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    twin = twin.conj() if x.is_conj() else twin
    return twin._neg_view() if x.is_neg() else twin


def _eager(sample):
    _STAGE[0]("eager")
    try:
        if all(isinstance(x, TensorSpec) for x in sample.tensors) and sample.tensors:
            return verdict(sample)
        args, kwargs = sample.bind(lambda x: x.detach() if sample.is_bad else _copied(x))
        return [map_tree(spec_of, sample.function(*args, **kwargs))]
    except Exception as error:
        return Refusal(type(error).__name__, str(error)[:200])
    finally:
        _STAGE[0]("trace")


def _traced(sample, specs, **options):
    """A report, or the exception."""
    args, kwargs = sample.with_tensors(specs).bind(lambda x: x)

    def run(args, kwargs):
        return sample.function(*args, **kwargs)

    try:
        return trace(run, args, kwargs, **options)
    except Exception as error:
        return error


def _words(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:260]}"


def _is_misuse(sample, error):
    """Python, or torch's argument parser, refuses the call before a trace sees it."""
    return isinstance(error, (TypeError, AttributeError)) or not sample.tensors


def _static(sample, want, specs):
    got = _traced(sample, specs)
    if isinstance(want, Refusal):
        if not isinstance(got, Exception):
            yield "accepted", want.message
        elif not isinstance(got, ShapeError) and not (type(got).__name__ == want.kind and _is_misuse(sample, got)):
            yield "error class", _words(got)
    elif isinstance(got, Exception):
        yield "raised", _words(got)
    elif fault := difference(want[0], got.outputs, {}, every_stride=True):
        yield "wrong", f"{fault}: eager {want[0]}, ours {got.outputs}"


def _symbolic(sample, specs):
    symbols, probes = variations.resized(sample.with_tensors(specs))
    hints = probes[0][0]
    if not hints or not isinstance(_eager(probes[0][1]), list):
        return
    report = _traced(sample, symbols, hints=hints)
    if isinstance(report, Exception):
        yield "raised", _words(report)
        return
    if not report.holds(hints):
        yield "wrong", "it does not hold at its hints"
    for sizes, probe in probes:
        if report.holds(sizes) and (want := _eager(probe)) is not None:
            if isinstance(want, Refusal):
                yield "accepted", f"at {sizes}: {want.message}"
                break
            # Whether a result is a view or a copy may differ at other sizes, and is not guarded.
            pair = [[x for x in leaves(tree) if not isinstance(x, str)] for tree in (want[0], report.at(sizes))]
            if fault := difference(*pair, sizes):
                yield "wrong", f"{fault} at {sizes}: eager {want[0]}, ours {report.at(sizes)}"
                break
    if report.guards:
        pins = [guard for guard in report.guards if "Python int" in guard.reason]
        yield ("pin" if pins else "guard"), ", ".join(f"{g} ({g.origin.op})" for g in pins or report.guards)


def _on_cuda(sample, want, specs):
    def moved(value):
        return "cuda" if isinstance(value, (str, torch.device)) and str(value) == "cpu" else value

    sample = replace(sample, args=map_tree(moved, sample.args), kwargs=map_tree(moved, sample.kwargs))
    specs = [TensorSpec(x.shape, x.dtype, "cuda", x.stride, x.storage_offset) for x in specs]
    got = _traced(sample, specs, device="cuda")
    if isinstance(got, Exception):
        if not isinstance(got, ShapeError) or re.search(r"\b[Mm]eta\b|is on cpu", str(got)):
            yield "raised", _words(got)
        return
    ours, eagers = ([x for x in leaves(tree) if isinstance(x, TensorSpec)] for tree in (got.outputs, want[0]))
    if specs and not all(x.is_cuda for x in ours):
        yield "wrong", f"device: {got.outputs}"
    elif not got.unknowns and [x.shape for x in ours] != [x.shape for x in eagers]:
        yield "wrong", f"shape: the CPU's {want[0]}, ours {got.outputs}"


def _faults(sample):
    specs = [spec_of(x.detach()) for x in sample.tensors]
    passes = {"forward": _without_grad(sample)}
    if any(x.requires_grad for x in sample.tensors):
        passes = {"bad input": with_backward(sample)} if sample.is_bad else passes | {"backward": with_backward(sample)}
    for direction, call in passes.items():
        want = _eager(call)
        if isinstance(want, Refusal) != sample.is_bad:
            return
        found = [("static", *fault) for fault in _static(call, want, specs)]
        if not found and not sample.is_bad:
            found += [("symbolic", *fault) for fault in _symbolic(call, specs)]
            found += [("cuda", *fault) for fault in _on_cuda(call, want, specs)]
        for mode, kind, detail in found:
            label = "bad input" if sample.is_bad else f"{mode} {direction}"
            yield Fault(sample.name, f"{label}: {kind}", detail[:600], str(sample)[:400])
        if any(kind not in ("pin", "guard") for _, kind, _ in found):
            return


_STAGE = [lambda stage: None]


def sweep(names, count):
    """The faults in `count` samples of each subject. It works in a child process, so that a crash is one too."""
    subjects()
    trace(lambda: None)  # pays for the imports once
    faults, start = [], (0, 0)
    while start[0] < len(names):
        read, write = os.pipe()
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            _serve(names, count, start, write)
        os.close(write)
        at, stage, text = start, "eager", ""
        with os.fdopen(read, "rb") as pipe:
            while pipe.peek(1):
                message = pickle.load(pipe)
                if isinstance(message, Fault):
                    faults.append(message)
                elif isinstance(message, str):
                    stage = message
                else:
                    at, text = message
        status = os.waitpid(child, 0)[1]
        if status and stage == "trace":
            faults.append(Fault(names[at[0]], "crash", f"wait status {status}", text))
        start = (at[0], at[1] + 1) if text or not status else (at[0] + 1, 0)
    return faults


def _drawn(name, count, send):
    try:
        yield from subjects()[name](random.Random(f"{SEED} {name}"), count)
    except Exception as error:
        send(Fault(name, "generator", _words(error), ""))


def _serve(names, count, start, write):
    def send(message):
        os.write(write, pickle.dumps(message))

    status = 1
    try:
        gc.freeze()
        warnings.simplefilter("ignore")
        for number in (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        _STAGE[0] = send
        for index, name in list(enumerate(names))[start[0] :]:
            send(((index, 0), ""))
            torch.manual_seed(0)
            drawn = 0
            for number, sample in enumerate(_drawn(name, count, send)):
                if (index, number) >= start and all(x.layout is torch.strided for x in sample.tensors):
                    signal.alarm(60)
                    send(((index, number), str(sample)[:400]))
                    drawn += 1
                    for fault in _faults(sample):
                        send(fault)
            if not drawn and (index, 0) >= start:
                send(Fault(name, "no samples", "", ""))
        send(((len(names), 0), ""))
        status = 0
    finally:
        os._exit(status)


if __name__ == "__main__":
    count, pattern = int([*sys.argv, 4][1]), [*sys.argv, "", ""][2]
    for fault in sweep([name for name in subjects() if re.search(pattern, name)], count):
        print(fault)
