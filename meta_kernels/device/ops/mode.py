"""The dispatch mode of a trace: it answers each op, logs it, and hands deferred guards on."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.ops import run_composite
from meta_kernels.core.checks import guard_layout
from meta_kernels.core.dtypes import require_word
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.core.scope import Condition
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.target import ambient_target
from meta_kernels.device.estimates import Estimates
from meta_kernels.device.host import Host
from meta_kernels.device.ops import layout_guards, running_sums, subclasses, values, writes
from meta_kernels.device.ops.internals import ANSWERS
from meta_kernels.device.state.driver import Driver
from meta_kernels.device.state.log import Log
from meta_kernels.device.threads import THREAD
from meta_kernels.program import checks
from meta_kernels.program.marks import Mark
from meta_kernels.program.memo import Memo
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.report.rows import FAILED
from meta_kernels.tensors.mode import SpecMode, answer_query
from meta_kernels.tensors.subclasses import twin_of
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import tensors_in
from symbolic import Expr
from symbolic.expr import Unknown

_T = TypeVar("_T")
_NO_GUARDS: frozenset[Condition] = frozenset()
_OWN_TYPES = (SpecTensor,)
_LIFT = torch.ops.aten.lift_fresh.default
_SUMS = frozenset({"aten.add.Tensor", "aten.sum.dim_IntList"})  # autograd makes these on its own


class RecordingMode(SpecMode):
    def __init__(
        self, log: Log, to_spec_tensor: Callable[[torch.Tensor], SpecTensor], driver: Driver, host: Host
    ) -> None:
        super().__init__(log.run.scope)
        self._driver, self._host = driver, host
        self.lock = threading.RLock()  # a session's threads take turns
        self.log, self.adopt, self.memo = log, to_spec_tensor, Memo()
        self.estimates: Estimates | None = None  # set where no symbol may be left for a value
        self._view: SpecTensor | None = None

    @property
    def function_mode(self) -> Any:
        """This thread's. The code of a tensor subclass runs under it."""
        return THREAD.lane.function_mode

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        lane, kwargs = THREAD.lane, kwargs or {}
        if lane.session is None and self.log.run.has_ended:  # in a thread that has outlived the session
            return op(*args, **kwargs)
        reals = self._host.tensors(op, args, kwargs) if lane.is_host and types != _OWN_TYPES else None
        # Inside a call on spec tensors, what C++ makes is a spec tensor too.
        if reals is not None and (not lane.depth or (reals and op is not _LIFT)):
            with compat.without_torch_function():
                return self._host.call(op, args, kwargs, reals)
        with self.lock:
            return self._dispatch(op, types, args, kwargs)

    def _dispatch(self, op: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._view is not None:
            return self._view
        if types != _OWN_TYPES and types:
            answer = subclasses.dispatch(self, op, types, args, kwargs)
            if answer is not subclasses.NO_WRAPPER:
                return answer
        operator = operator_for(op)
        if id(op) in ANSWERS and (answer := ANSWERS[id(op)](self.log, *args, **kwargs)) is not NotImplemented:
            return answer
        if op is _LIFT:  # of what `torch.tensor` built
            is_real = self.log.run.is_concrete and self._host.keeps(args[0])  # a loan would hand the real one back
            built = self._host.copy_of(args[0]) if is_real else self.to_spec_tensor(args[0])
            built.record.storage.is_callers = False
            return built
        if operator.is_query:
            return self._query(operator, args[0])
        if operator.namespace != "aten" and (operator.namespace == "profiler" or operator.is_without_tensors):
            return op(*args, **kwargs)
        if operator.needs_opening:  # autograd was skipped
            with self:
                return run_composite(op, args, kwargs)
        return self.run(operator, args, kwargs)

    def view_of(self, base: SpecTensor, record: Tensor) -> SpecTensor:
        """Has autograd take a new tensor for a view of `base`. With grad mode off, it never asks which op made it."""
        try:
            self._view = self.log.tensor_for(record, base.memory)
            return base[...]  # type: ignore[return-value]
        finally:
            self._view = None

    def _query(self, operator: Operator, x: torch.Tensor) -> Any:
        with compat.without_torch_function():
            spec = x.spec if type(x) is SpecTensor else TensorSpec(x.shape, stride=x.stride())  # under a transform
        if operator.name != "aten.size":
            self.commit_guards(x)
        return answer_query(operator, spec)

    def to_spec_tensor(self, tensor: torch.Tensor) -> SpecTensor:
        if type(tensor) is SpecTensor and tensor.owner is self.log:
            return tensor
        stand_in = self.adopt(tensor)
        return stand_in if type(stand_in) is SpecTensor or (twin := twin_of(stand_in)) is None else twin

    def run(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        log, scope = self.log, self.scope
        tensors: list[SpecTensor] = []
        reads, unknowns = scope.value_reads, len(scope.unknowns)
        specs, named, result, new_guards = self.answer(operator, args, kwargs, tensors)
        made = scope.unknowns[unknowns:] if scope.value_reads != reads else None
        operands, inherits_guards = [], False
        for x in tensors:
            operands.append(x.record if x.owner is log else self.to_spec_tensor(x).record)
            inherits_guards = inherits_guards or bool(x.deferred_guards)
        step = Step(operator, specs, named, operands, result, log.where())
        may_keep_strides = False
        if checks.is_checked(operator):
            log.op = operator.name
            try:
                self._check(operator, step, tensors)
            except (ShapeError, UnsupportedOp):
                self._log_failure(operator, tensors)
                raise
            finally:
                log.op = None
        elif operator.name in _SUMS:
            if operator.name == "aten.add.Tensor":
                may_keep_strides = len(tensors) == 2 and result.stride != specs[0].stride
            else:
                new_guards |= self._unless_spared(tensors[0], result)
        if made is not None:
            result = step.result = self._settled(step, made, tensors)
            if operator.asks_library:  # which gives an equal call the same size, whatever the values
                scope.value_reads, table = reads, self.memo.table(scope.target, len(scope.views))
                self.memo.keep(table, _key(operator, specs, named), (result, new_guards))
        returned: Any
        if type(result) is TensorSpec and not (operator.writes or operator.aliases_by_definition):
            base = self.to_spec_tensor(tensors[0]).memory if operator.is_view else None
            returned = log.tensor_for(log.run.add(step).results[0], base)
            outputs = [returned]
        elif operator.updates_self and args and getattr(args[0], "owner", None) is log and result == specs[0]:
            log.bind(outputs := [returned := args[0]], log.run.add(step).results, tensors)
        else:  # an op may write, and so return, a tensor from outside
            returned = self.to_tensors(operator, result, args, kwargs, tensors)
            outputs = [x if getattr(x, "owner", 0) is None else self.to_spec_tensor(x) for x in tensors_in(returned)]
            log.bind(outputs, log.run.add(step).results, tensors)
        if operator.is_seeded:  # at once, since a checkpoint restores the generator within a backward pass
            self._driver.note_draw(step)
        if may_keep_strides:
            running_sums.note_sum(log.run, step, tensors, returned)
        if inherits_guards:
            new_guards = self._inherited(operator, kwargs, tensors, result, new_guards)
        if new_guards and not operator.signature.written:
            for x in outputs:
                x.deferred_guards = new_guards
        return returned

    def _settled(self, step: Step, made: list[Unknown], tensors: list[SpecTensor]) -> Any:
        """The result of a step whose rule has made symbols for values."""
        assert step.operator is not None
        try:
            self._driver.note_read(step)
            if self.estimates:
                return values.concrete_result(self.log.run, step, made, self.estimates)
            return values.known_result(self.log.run, step, made)
        except ShapeError as error:
            error.op, error.origin = step.op, self.scope.locate()
            self._log_failure(step.operator, tensors)
            raise

    def _unless_spared(self, x: SpecTensor, total: TensorSpec) -> frozenset[Condition]:
        """The guards under which eager makes this sum at all."""
        if guards := self.deferring_guards(guard_layout, layout_guards.is_summed(x, total))[1]:
            self.log.run.mark(Mark.BROADCAST_SUM)
        return guards

    def _check(self, operator: Operator, step: Step, tensors: list[SpecTensor]) -> None:
        if checks.reads_storage(operator):
            if compat.is_copying_gradients():  # autograd's own views fit
                return
            self.commit_guards(tensors[0])
        may_overlap = operator.writes and writes.prepare(self.log.run, step, tensors, self.commit_guards)
        if not (may_overlap or checks.needs_more_than_specs(operator)):
            return
        needs, self.scope.decomposition_needs = self.scope.decomposition_needs, None  # no rule has made these checks
        try:
            checks.check(self.log.run, step)
        finally:
            self.scope.decomposition_needs = needs

    def answer(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], tensors: list[SpecTensor]
    ) -> tuple[list[Any], dict[str, Any], Any, frozenset[Condition]]:
        """The arguments as specs, the rule's result, and the guards that only its strides need."""
        self.scope.target = ambient_target()  # the traced code may have flipped a switch
        specs = self.to_specs(args, tensors)
        named = dict(zip(kwargs, self.to_specs(kwargs.values(), tensors), strict=True)) if kwargs else kwargs
        key = _key(operator, specs, named) if operator.is_memoisable else None
        result, guards = self.memo.answer(self.scope, key, self.answer_specs, operator, specs, named, tensors)
        return specs, named, result, guards

    def answer_specs(self, operator: Operator, specs: Any, named: Any, tensors: list[Any]) -> tuple[Any, Any]:
        """The rule's result and those guards, without the memo."""
        scope = self.scope
        found: list[Condition] = []
        outer, scope.deferred, self.log.op = scope.deferred, found, operator.name
        try:
            for size in specs:
                if type(size) is Expr:
                    require_word(size)
            result = operator(scope, specs, named)
        except (ShapeError, UnsupportedOp):
            self._log_failure(operator, tensors)
            raise
        finally:
            scope.deferred, self.log.op = outer, None
        if type(result) is TensorSpec:
            result = self.memo.unified(result)
        return result, frozenset(found) if found else _NO_GUARDS

    def forget_answers(self) -> None:
        self.memo.clear()

    def deferring_guards(self, work: Callable[..., _T], *args: Any) -> tuple[_T, frozenset[Condition]]:
        """Calls `work`, and returns its guards on layouts in place of recording them."""
        scope, outer = self.scope, self.scope.deferred
        found: list[Condition] = []
        scope.deferred = found
        try:
            return work(*args), frozenset(found) if found else _NO_GUARDS
        finally:
            scope.deferred = outer

    def defer(self, tensor: Any, guards: frozenset[Condition]) -> None:
        """The tensor's strides need these guards. A subclass's instance cannot carry them, so they are recorded."""
        if type(tensor) is SpecTensor:
            tensor.deferred_guards |= guards
        for guard in () if type(tensor) is SpecTensor else sorted(guards, key=str):
            self.scope.confirm(guard)

    def commit_guards(self, tensor: Any) -> None:
        """The tensor's strides matter now, so records the guards that they need."""
        for guard in sorted(getattr(tensor, "deferred_guards", ()), key=str):
            if guard is not layout_guards.UNKNOWN_LAYOUT:
                self.scope.confirm(guard)

    def _log_failure(self, operator: Operator, tensors: list[SpecTensor]) -> None:
        self.log.add_opaque(operator.name, FAILED, list(map(self.to_spec_tensor, tensors)), [])

    def _inherited(
        self,
        operator: Operator,
        kwargs: dict[str, Any],
        tensors: list[SpecTensor],
        result: Any,
        own: frozenset[Condition],
    ) -> frozenset[Condition]:
        if operator.info.strides == "read":
            self.commit_guards(tensors[0])
        return (
            own
            if layout_guards.ignores_input_strides(operator, kwargs, result)
            else own.union(*[x.deferred_guards for x in tensors])
        )


def _key(operator: Operator, specs: list[Any], named: dict[str, Any]) -> tuple[Any, ...]:
    key = operator, *specs, *map(type, specs)
    return (*key, *named.items(), *map(type, named.values())) if named else key
