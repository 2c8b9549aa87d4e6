"""What a call of a torch function did to a trace, in a form that lets `repeats` do the same again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import torch

from meta_kernels.compat.views import is_view
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import TensorSpec
from meta_kernels.device.state.log import Log
from meta_kernels.program import checks
from meta_kernels.program.marks import Mark
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.tensor import SpecTensor

_OF_EVERY_RESULT = frozenset({"spec", "memory", "owner", "record", "deferred_guards"})
# A method such as `requires_grad_` also returns its tensor without a step.
_CONVERSIONS = frozenset(
    getattr(torch.Tensor, name)
    for name in ("to", "type_as", "contiguous", "float", "double", "half", "bfloat16", "long", "int", "bool")
)


class Kind(Enum):
    """What the call returns."""

    GIVEN = auto()  # one of its tensors, as dropout does in evaluation
    NEW = auto()
    VIEW = auto()  # of its first tensor


class RecordedStep(NamedTuple):
    """A step, with places for its operands."""

    operator: Operator
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: Any
    places: list[int]


class Outcome(NamedTuple):
    """Tensors go by their place: first the call's own, and then the results of each step."""

    kind: Kind
    returned: int
    given: list[TensorSpec]
    calls: Sequence[RecordedStep] = ()
    marks: Sequence[tuple[Mark, int]] = ()  # each with the tensor whose storage it is about
    frees: Sequence[tuple[int, int]] = ()  # each temporary, and how many steps it outlasts
    copy_guards: frozenset[Any] | None = None  # if the result may or may not be a copy of the first tensor
    guards: frozenset[Any] = frozenset()  # that the result's strides need


def observe(log: Log, func: Any, call: Callable[[], Any], tensors: list[Any]) -> tuple[Any, Outcome | None]:
    """The call's result, and its outcome if the specs of `tensors` and its other arguments settle that."""
    run, scope = log.run, log.run.scope
    start, first_mark, reads = len(run.steps), len(run.marks), scope.value_reads
    before = [(x.record.now(), x.spec, x.deferred_guards) for x in tensors]
    outer, copies = log.copies, list[Any]()
    log.copies = copies
    try:
        result = call()
    finally:
        log.copies = outer
        if outer is not None:
            outer += copies
    if type(result) is not SpecTensor or scope.value_reads != reads:
        return result, None
    if before != [(x.record.now(), x.spec, x.deferred_guards) for x in tensors]:
        return result, None
    records, specs = [each[0] for each in before], [each[1] for each in before]
    marks = [each for each in run.marks[first_mark:] if each[1] is not Mark.CONTEXT]
    if len(run.steps) == start:
        is_pure = func in _CONVERSIONS or getattr(func, "__module__", None) == "torch.nn.functional"
        is_given = is_pure and result.record.now() is records[0] and not marks and not copies
        return result, Outcome(Kind.GIVEN, 0, specs) if is_given else None
    if [(x, source.now()) for x, source, _ in copies] not in ([], [(result.record, records[0])]):
        return result, None
    storages = {id(x.storage): place for place, x in enumerate(records)}
    marked = [(mark, storages.get(id(value), -1) if at == start else -1) for at, mark, value in marks]
    if marked and (len(storages) < len(records) or any(place < 0 for _, place in marked)):
        return result, None
    calls = _wired(run.steps[start:], records)
    kind = _kind_of(result, records, len(tensors), is_linked=bool(copies)) if calls else None
    if kind is None:
        return result, None
    made = enumerate(records[len(tensors) :], len(tensors))
    temporaries = [
        (at, x.storage) for at, x in made if x.storage.made >= start and x.storage is not result.memory.storage
    ]
    if any(each.freed is None or each.may_be for _, each in temporaries):
        return result, None
    frees = [(place, (each.freed or 0) - start) for place, each in temporaries]
    copy_guards, returned = copies[0][2] if copies else None, records.index(result.record)
    return result, Outcome(kind, returned, specs, calls, marked, frees, copy_guards, result.deferred_guards)


def _wired(steps: list[Step], records: list[Tensor]) -> list[RecordedStep]:
    """Each step with the places of its operands, or nothing if one cannot be repeated. It extends `records`."""
    places, unused, wired = {x: place for place, x in enumerate(records)}, set(records), []
    for step in steps:
        operator = step.operator
        if operator is None or step.written or not operator.is_memoisable or operator.reads_values:
            return []
        if checks.needs_more_than_specs(operator) or not places.keys() >= {*step.operands}:
            return []
        wired.append(RecordedStep(operator, step.args, step.kwargs, step.result, [places[x] for x in step.operands]))
        unused.difference_update(step.operands)
        for x in step.results:
            places[x] = len(records)
            records.append(x)
    return [] if unused else wired  # a tensor that is no operand may have been read as a number


def _kind_of(result: SpecTensor, records: list[Tensor], given: int, *, is_linked: bool) -> Kind | None:
    record, storage = result.record, result.record.storage
    if record not in records[given:] or record.stated is not None or not vars(result).keys() <= _OF_EVERY_RESULT:
        return None
    if all(x.storage is not storage for x in records[:given]):
        is_plain = not (result.requires_grad or is_view(result) or (storage.may_be and not is_linked))
        return Kind.NEW if is_plain else None
    # `detach` shares memory, and is no view to autograd. Of an inference tensor, nothing is.
    is_tracked = is_view(result) or result.memory.is_inference
    return Kind.VIEW if given == 1 and is_tracked and not torch.is_grad_enabled() else None
