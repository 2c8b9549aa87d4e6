"""Answers a call that has been made before, without the trip through torch's dispatcher.

That is sound for a call that autograd does not record, and that was seen to do nothing but make one new tensor by one
op. Views, writes and ops whose checks read values take the long way each time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.core.target import ambient_target
from meta_kernels.program import checks
from meta_kernels.program.marks import Mark
from meta_kernels.program.steps import Step
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor, wrap
from meta_kernels.tracing.ops.mode import RecordingMode

_PLAIN = frozenset({int, bool, type(None), str, torch.dtype, torch.memory_format, compat.device})
_OF_EVERY_RESULT = frozenset({"spec", "memory", "owner", "record", "deferred_guards"})
_OUR_FRAMES = 4  # current_place, where, call, and the function mode


class Outcome(NamedTuple):
    step: Step | None  # None if the call returned one of its tensors, as dropout does in evaluation
    places: list[int]  # among the call's tensors, of the step's operands or of the one returned
    guards: frozenset[Any] = frozenset()
    marks: Sequence[tuple[Mark, int]] = ()  # each with the place of the tensor whose storage it is about


class Repeats:
    def __init__(self, mode: RecordingMode) -> None:
        self._mode, self._log = mode, mode.log
        self._others: set[Any] = set()  # functions that were seen to do more

    def call(self, make_call: Callable[..., Any], func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """`make_call(func, args, kwargs)`, or the same outcome."""
        if func in self._others:
            return make_call(func, args, kwargs)
        mode, log = self._mode, self._log
        parts: list[Any] = [func, torch.is_inference_mode_enabled(), *kwargs]
        tensors: list[SpecTensor] = []
        scope = mode.scope
        is_plain = self._describe((*args, *kwargs.values()) if kwargs else args, parts, tensors)
        if not (is_plain and dispatcher.is_alone(mode) and scope.deferred is None and not scope.is_rehearsing):
            return make_call(func, args, kwargs)
        scope.target = ambient_target()
        key = tuple(parts)
        outcome = mode.memo.table(scope.target, len(scope.views)).get(key)
        if outcome is None:
            return self._learn(make_call, func, args, kwargs, key, tensors)
        first, places, guards, marks = outcome
        if first is None:
            return tensors[places[0]]
        for mark, place in marks:
            log.run.mark(mark, tensors[place].record.storage)
        operands = [tensors[place].record for place in places]
        step = Step(first.operator, first.args, first.kwargs, operands, first.result, log.where(_OUR_FRAMES))
        result = wrap(first.result)
        log.bind((result,), log.run.add(step).results, ())
        if guards:
            result.deferred_guards = guards
        return result

    def _describe(self, values: Any, parts: list[Any], tensors: list[SpecTensor]) -> bool:
        """Adds all that the outcome may depend on to `parts`. False if that is not known, or a gradient is needed."""
        for value in values:
            kind = type(value)
            if kind is SpecTensor:
                needs_grad = value.requires_grad  # even unrecorded, it changes how `matmul` folds
                if value.owner is not self._log or (needs_grad and torch.is_grad_enabled()):
                    return False
                tensors.append(value)
                parts += (value.spec, needs_grad, value.deferred_guards)
            elif kind in _PLAIN:
                parts += (kind, value)
            elif kind is float:
                parts += (kind, value.hex())  # -0.0 equals 0.0
            elif kind in SYMBOLIC_TYPES:
                parts += (kind, value.node.value)
            elif kind is tuple or kind is list or kind is torch.Size:
                parts += (tuple, len(value))
                if not self._describe(value, parts, tensors):
                    return False
            else:
                return False
        return True

    def _learn(
        self, make_call: Callable[..., Any], func: Any, args: Any, kwargs: Any, key: Any, tensors: list[SpecTensor]
    ) -> Any:
        run, scope, memo = self._log.run, self._mode.scope, self._mode.memo
        steps, marks, reads, before = len(run.steps), len(run.marks), scope.value_reads, _state_of(tensors)
        result = make_call(func, args, kwargs)
        is_quiet = scope.value_reads == reads and _state_of(tensors) == before
        outcome = is_quiet and _outcome(func, run.steps[steps:], run.marks[marks:], tensors, result)
        if not outcome:
            self._others.add(func)
        elif len(set(map(id, tensors))) == len(tensors):  # in `x * x`, nothing tells which is which
            memo.keep(memo.table(scope.target, len(scope.views)), key, outcome)
        return result


def _state_of(tensors: list[SpecTensor]) -> list[Any]:
    return [(x.record, x.record.storage.version, x.record.storage.guards, x.deferred_guards) for x in tensors]


def _outcome(func: Any, steps: list[Step], marks: list[Any], tensors: list[SpecTensor], result: Any) -> Outcome | None:
    storages = {id(x.record.storage): place for place, x in enumerate(tensors)}
    marked = [(mark, storages.get(id(value), -1)) for _, mark, value in marks if mark is not Mark.CONTEXT]
    if not steps:  # a method such as `requires_grad_` also takes none
        places = [place for place, x in enumerate(tensors) if x is result]
        is_pure = func is torch.Tensor.to or getattr(func, "__module__", None) == "torch.nn.functional"
        return Outcome(None, places) if places and is_pure and not marked else None
    if len(steps) > 1 or not _only_makes(steps[0], result):
        return None
    if marked and (len(storages) < len(tensors) or any(place < 0 for _, place in marked)):
        return None
    given = {x.record.first or x.record: place for place, x in enumerate(tensors)}
    used = [x.first or x for x in steps[0].operands]
    if set(used) != given.keys():  # a tensor that is no operand may have been read as a number
        return None
    return Outcome(steps[0], [given[x] for x in used], result.deferred_guards, marked)


def _only_makes(step: Step, result: Any) -> bool:
    """Whether the result is a plain new tensor, which the step gives from specs alone."""
    operator = step.operator
    if operator is None or type(result) is not SpecTensor or step.written or step.result is not result.spec:
        return False
    if not operator.is_memoisable or operator.reads_values or checks.reads_indices(operator):
        return False
    record, storage = result.record, result.record.storage
    is_new = storage.made == record.step and not storage.may_be and storage.guards is None
    is_plain = record.stated is None and not result.requires_grad and vars(result).keys() <= _OF_EVERY_RESULT
    return is_new and is_plain and not checks.reads_storage(operator)
