"""The smallest block: a call of a torch function that needs no gradient, and makes one new tensor in one step.

It spares the trip through the dispatcher where no module can be replayed, as around a cache or in an optimizer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.views import is_view
from meta_kernels.core.target import ambient_target
from meta_kernels.device.replay.events import OF_EVERY_RESULT, RecordedStep, is_replayable
from meta_kernels.device.replay.footprint import TENSORS
from meta_kernels.device.replay.inert import ATOMS
from meta_kernels.device.replay.tape import is_pure
from meta_kernels.device.session import Session
from meta_kernels.program import checks
from meta_kernels.program.marks import Mark
from meta_kernels.program.steps import Step
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import CURRENT_GPU, SpecTensor

_LONGEST = 16  # members of a list among the arguments


class OneStep(NamedTuple):
    step: RecordedStep  # its operands go by their places among the call's tensors
    guards: frozenset[Any]
    bias: int | None  # the operand that is marked as one


class Calls:
    """It takes the function mode's calls, and hands those that it does not know on to `answer`."""

    def __init__(self, session: Session, answer: Callable[..., Any]) -> None:
        self._session, self._answer, self._log = session, answer, session.log
        self._others: set[Any] = set()  # functions that are not worth a key

    def __call__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        session, scope = self._session, self._session.scope
        if func in self._others or not dispatcher.is_alone(session.mode) or scope.deferred is not None:
            return self._answer(func, types, args, kwargs)
        parts, tensors = [func, *(kwargs or ())], list[Any]()
        if not self._describe((*args, *kwargs.values()) if kwargs else args, parts, tensors) or not tensors:
            return self._answer(func, types, args, kwargs)
        key = *parts, torch.is_inference_mode_enabled(), CURRENT_GPU.index, dispatcher.autocast_state()
        scope.target = target = ambient_target()
        if (known := session.mode.memo.table(target, len(scope.views)).get(key)) is False:
            return self._answer(func, types, args, kwargs)
        if known is not None:
            return self._replay(known, tensors)
        records = [session.to_spec_tensor(x).record.now() for x, _ in tensors]
        start, marks, reads = len(self._log.run.steps), len(self._log.run.marks), session.count_reads()
        result = self._answer(func, types, args, kwargs)
        if type(result) is not SpecTensor or not is_pure(func):
            self._others.add(func)
        elif len(set(records)) == len(records) and not scope.is_trying_decomposition:  # `x * x` tells too little
            known = reads == session.count_reads() and self._learn(result, records, start, marks)
            session.mode.memo.keep(session.mode.memo.table(target, len(scope.views)), key, known)
        return result

    def _describe(self, values: Any, parts: list[Any], tensors: list[Any]) -> bool:
        """False if an argument is not plain, or needs a gradient."""
        for value in values:
            kind = type(value)
            if kind in TENSORS:
                if (value.requires_grad and torch.is_grad_enabled()) or not (
                    seen := self._session.stand_ins.peek(value)
                ):
                    return False
                tensors.append((value, seen[1]))
                parts += seen[1:]
            elif kind in ATOMS:
                parts += kind, value if value or kind is not float else value.hex()  # -0.0 equals 0.0
            elif kind in SYMBOLIC_TYPES:
                parts += kind, value.node.value
            elif kind in (tuple, list, torch.Size) and len(value) <= _LONGEST:
                parts += kind, len(value)
                if not self._describe(value, parts, tensors):
                    return False
            else:
                return False
        return True

    def _learn(self, result: SpecTensor, records: list[Any], start: int, first_mark: int) -> OneStep | bool:
        run = self._log.run
        if len(run.steps) != start + 1 or not is_replayable(step := run.steps[start]) or step.operator is None:
            return False
        if step.written or step.operator.is_seeded or checks.needs_more_than_specs(step.operator):
            return False
        if set(step.operands) != set(records) or list(step.results) != [result.record] or result.record.stated:
            return False
        if result.memory.storage.made != start or result.memory.storage.may_be or result.requires_grad:
            return False
        marks = [each[1:] for each in run.marks[first_mark:] if each[1] is not Mark.CONTEXT]
        bias = len(records) - 1 if marks == [(Mark.BIAS, records[-1].storage)] else None
        if (marks and bias is None) or is_view(result) or not vars(result).keys() <= OF_EVERY_RESULT:
            return False
        operands = list(map(records.index, step.operands))
        recorded = RecordedStep(step.operator, step.args, step.kwargs, step.result, operands, 0)
        return OneStep(recorded, result.deferred_guards, bias)

    def _replay(self, known: OneStep, tensors: list[Any]) -> SpecTensor:
        log, adopt = self._log, self._session.stand_ins.leaf_or_stand_in
        records = [adopt(x, spec).record for x, spec in tensors]
        if known.bias is not None:
            log.run.mark(Mark.BIAS, records[known.bias].storage)
        operator, args, kwargs, result, operands, _ = known.step
        step = Step(operator, args, kwargs, list(map(records.__getitem__, operands)), result, log.where())
        tensor = log.tensor_for(log.run.add(step).results[0])
        if known.guards:
            tensor.deferred_guards = known.guards
        return tensor
