"""`check_rule`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import torch

from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.ordering import is_static
from meta_kernels.core.spec import TensorSpec
from meta_kernels.dispatch import operator_for
from meta_kernels.tensors.trees import map_tree
from meta_kernels.testing import variations
from meta_kernels.testing.calls import Call, Refusal, dense, is_tensor, run, spec_of, verdict
from meta_kernels.testing.differences import difference
from meta_kernels.testing.snippets import source

KINDS = ("layout", "dtype", "size")
_COUNT = 8  # random variations of each kind, for each sample
_MAX_SHRINKS = 100


@dataclass(frozen=True)
class Fault:
    what: str
    call: Call
    kernel: Any
    rule: Any


Check = Callable[[Call], Fault | None]


def check_rule(op: Any, samples: Iterable[Any], *, vary: Iterable[str] = KINDS) -> None:
    """Raises `AssertionError`, with a small call, if the op's rule or `register_fake` disagrees with its kernel.

    samples: each is a tuple of arguments, a lone tensor, or a pair (args, kwargs). Tensors are real, or are specs.
    vary: which of "layout", "dtype" and "size" to vary. Sizes are tried as symbols too.
    """
    __tracebackhide__ = True
    operator = operator_for(op)
    if operator.answer is None:
        raise UnsupportedOp(f"{operator.name} has neither a rule nor a fake implementation to check")
    kinds = {vary} if isinstance(vary, str) else set(vary)
    if not kinds <= set(KINDS):
        raise ValueError(f"`vary` takes {', '.join(map(repr, KINDS))}, but got {sorted(kinds - set(KINDS))}")
    if is_tensor(samples) or not (calls := [_as_call(operator.op.name(), sample) for sample in samples]):
        raise ValueError("check_rule takes a list of at least one sample, such as [(x, y)]")
    # A fake implementation need not repeat its kernel's checks of arguments.
    is_fake = operator.rule is None and operator.op.namespace != "aten"
    with torch.random.fork_rng(devices=[]), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for number, sample in enumerate(calls):
            for check, call in _trials(sample, kinds, must_refuse=not is_fake):
                if (fault := check(call)) is not None:
                    raise AssertionError(_describe(_shrunk(check, call, fault), operator.op, is_fake, number))


def _as_call(name: str, sample: Any) -> Call:
    args, kwargs = ((sample,), {}) if is_tensor(sample) else (sample, {})
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"a sample is a tuple of arguments, a tensor, or a pair (args, kwargs), but got {sample!r}")
    if len(args) == 2 and isinstance(args[0], (tuple, list)) and isinstance(args[1], dict):
        args, kwargs = args
    call = Call(name, tuple(args), kwargs)
    for x in map(spec_of, call.tensors):
        if not is_static(x.shape, (*x.stride, x.storage_offset)):
            raise ValueError(f"the kernel needs known sizes, but a sample has {x}")
        if x.is_cuda and not torch.cuda.is_available():
            raise ValueError(f"check_rule runs the real kernel, so {x} needs a GPU")
    return call


def _trials(sample: Call, kinds: set[str], must_refuse: bool) -> Iterator[tuple[Check, Call]]:
    # A copy of a tensor with gaps is dense, and it is copies that the kernel gets.
    given = sample.with_tensors(x.detach().clone() if isinstance(x, torch.Tensor) else x for x in sample.tensors)
    yield partial(_concrete_fault, True), given
    if not isinstance(verdict(given), list) or not sample.tensors:
        return
    call = next(filter(lambda other: isinstance(verdict(other), list), _without_values(sample)), given)
    rng, check = Random(str(call)), partial(_concrete_fault, must_refuse)
    varied = [call]
    varied += [*_usual_layouts(call), *variations.layouts(call, rng, _COUNT)] if "layout" in kinds else []
    varied += variations.dtypes(call, rng, _COUNT) if "dtype" in kinds else []
    if "size" in kinds:
        varied += [probe for _, probe in variations.resized(call)[1]]
        varied += [variations.moved(call, {n: n + 1}, axis) for n, axis in _repeated_sizes(call)]
    yield from ((check, other) for other in {str(other): other for other in varied}.values())
    if "size" in kinds:
        yield partial(_symbolic_fault, must_refuse), call


def _usual_layouts(call: Call) -> Iterator[Call]:
    """Every tensor transposed, and then channels-last. Random layouts might miss them."""

    def relaid(x: Any, innermost: int) -> Any:
        if not isinstance(x, TensorSpec) or x.ndim < 2:
            return x
        moving = innermost % x.ndim
        order = [*(dim for dim in range(x.ndim) if dim != moving), moving]
        return dense(*x.shape, dtype=x.dtype, order=order, device=x.device)

    return (call.with_tensors(relaid(x, dim) for x in call.tensors) for dim in (-2, 1))


def _without_values(call: Call) -> Iterator[Call]:
    """Only specs can be varied freely. Failing that, indices keep their values."""
    yield call.with_tensors(map(spec_of, call.tensors))
    yield call.with_tensors(
        spec_of(x) if x.dtype.is_floating_point else x.contiguous() if isinstance(x, torch.Tensor) else x
        for x in call.tensors
    )


def _repeated_sizes(call: Call) -> list[tuple[int, int]]:
    """Each size that lies on several axes, with each of them: a square sample hides axes that are mixed up."""
    free = variations.free_sizes(call)
    places = sorted({(n, dim - x.ndim) for x in call.tensors for dim, n in enumerate(x.shape) if n in free})
    return [(n, axis) for n, axis in places if sum(n == other for other, _ in places) > 1]


def _concrete_fault(must_refuse: bool, call: Call) -> Fault | None:
    if (want := verdict(call)) is None:
        return None
    try:
        got = run(call, map(spec_of, call.tensors)).outputs
    except Exception as error:
        if isinstance(want, Refusal) and (isinstance(error, ShapeError) or not must_refuse):
            return None
        return Fault(
            "refuses what the kernel accepts" if isinstance(error, ShapeError) else "raises", call, want, error
        )
    return _compared(must_refuse, call, want, got, {})


def _symbolic_fault(must_refuse: bool, call: Call) -> Fault | None:
    """One answer in symbols must be the kernel's at all the sizes where it claims to hold."""
    specs, probes = variations.resized(call)
    hints, own = probes[0]
    if not hints or not isinstance(want := verdict(own), list):
        return None
    try:
        report = run(call, specs, hints)
    except Exception as error:
        return Fault(f"fails on symbolic sizes, {', '.join(map(str, specs))}", own, want, error)
    for sizes, probe in probes:
        wanted = verdict(probe) if report.holds(sizes) else None
        if wanted is not None and (fault := _compared(must_refuse, probe, wanted, report.at(sizes), sizes)):
            return Fault(f"{fault.what}, with symbolic sizes", probe, wanted, f"{fault.rule}, from {report.outputs}")
    return None


def _compared(must_refuse: bool, call: Call, want: Any, got: Any, sizes: dict[str, int]) -> Fault | None:
    if isinstance(want, Refusal):
        return Fault("accepts what the kernel refuses", call, want, got) if must_refuse else None
    what = difference(want[0], got, sizes)
    return Fault(f"has the wrong {what}", call, want, got) if what else None


def _shrunk(check: Check, call: Call, fault: Fault) -> Fault:
    def gist(found: Fault) -> tuple[str, str]:
        return found.what.partition(",")[0], getattr(found.kernel, "kind", "")

    for _ in range(_MAX_SHRINKS):
        for simpler in _simpler(call):
            if str(simpler) != str(call) and (found := check(simpler)) and gist(found) == gist(fault):
                call, fault = simpler, found
                break
        else:
            break
    return fault


def _simpler(call: Call) -> Iterator[Call]:
    tensors = call.tensors
    for at, x in enumerate(tensors):
        if isinstance(x, TensorSpec):
            for plain in (dense(*x.shape, dtype=x.dtype, device=x.device), variations.with_shape(x, x.shape)):
                yield call.with_tensors([*tensors[:at], plain, *tensors[at + 1 :]])
    for n in reversed(variations.free_sizes(call)):
        for smaller in sorted({1, 2, 3, n // 2, n - 2, n - 1}):
            for axis in (None, *[axis for size, axis in _repeated_sizes(call) if size == n]) if 0 < smaller < n else ():
                yield variations.moved(call, {n: smaller}, axis)


def _describe(fault: Fault, op: Any, is_fake: bool, number: int) -> str:
    def outcome(value: Any) -> Any:
        if isinstance(value, Refusal):
            return f"{value.kind}: {value.message}"
        return f"{type(value).__name__}: {getattr(value, 'reason', value)}" if isinstance(value, Exception) else value

    args, kwargs = map_tree(spec_of, (fault.call.args, fault.call.kwargs))
    arguments = ", ".join([*map(source, args), *[f"{name}={source(value)}" for name, value in kwargs.items()]])
    lines = [
        f"the {'fake implementation' if is_fake else 'rule'} of {op} {fault.what}",
        f"call:   {fault.call}, from sample {number}",
        f"kernel: {outcome(fault.kernel[0] if isinstance(fault.kernel, list) else fault.kernel)}",
        f"{'fake:' if is_fake else 'rule:'}   {outcome(fault.rule)}",
        "in eager:",
        f"  torch.ops.{op}({arguments})",
    ]
    return "\n  ".join(lines)
