"""The dispatch mode of a trace: it answers each op, logs it, and follows constants and doubts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from meta_kernels.core.checks import presume
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.extents import MAKERS, USERS, check_indices, is_followed
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.core.scope import MEMO_SIZE, Condition
from meta_kernels.core.spec import TensorSpec
from meta_kernels.report.steps import FAILED
from meta_kernels.tensors import private
from meta_kernels.tensors.mode import SpecMode, answer_query
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing import constants, doubts, extents, overlap
from meta_kernels.tracing.internals import ANSWERS

if TYPE_CHECKING:
    from meta_kernels.tracing.tracer import Tracer

_T = TypeVar("_T")
_NO_DOUBTS: frozenset[Condition] = frozenset()


class RecordingMode(SpecMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer.scope)
        self.tracer, self.log = tracer, tracer.log
        self._memo = tracer.scope.memo

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = operator_for(op), kwargs or {}
        if id(op) in ANSWERS and (answer := ANSWERS[id(op)](self, *args, **kwargs)) is not NotImplemented:
            return answer
        if operator.is_query:
            return self._query(operator, args[0])
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if operator.is_composite and (operator.may_alias or not operator.rule):  # only under inference_mode
            with self:
                return private.run_composite(op, args, kwargs)
        return self.run(operator, args, kwargs)

    def _query(self, operator: Operator, x: torch.Tensor) -> Any:
        with private.without_torch_function():
            spec = x.spec if type(x) is SpecTensor else TensorSpec(x.shape, stride=x.stride())  # under a transform
        if operator.name != "aten.size":
            self.settle(x)
        return answer_query(operator, spec)

    def adopt(self, tensor: torch.Tensor) -> SpecTensor:
        return self.tracer.twin(tensor)  # type: ignore[no-any-return]

    def run(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors: list[SpecTensor] = []
        result, new_doubts = self.answer(operator, args, kwargs, tensors)
        extent = None
        if is_followed(operator, result):
            extent = MAKERS[operator.name](extents.arguments(operator, args, kwargs, self.adopt), result)
        elif operator.name in USERS:
            named = extents.arguments(operator, args, kwargs, self.adopt)
            self._checked(operator, tensors, check_indices, operator, named, result)
        elif operator.name == "aten.sum.dim_IntList":
            new_doubts |= self.doubting(presume, doubts.is_summed(tensors[0], result))[1]
        for at in operator.signature.written:
            for x in _written(operator, args, kwargs, at):
                target = self.adopt(x)
                target.memory.version += 1
                if len(tensors) > 1 and operator.signature.returned_writes:
                    self._checked(operator, tensors, overlap.check, operator, target, tensors)
        values = self._values(operator, args, kwargs, tensors, result)
        if values is not None and operator.reads_values:
            with private.without_torch_function():
                result = _with_known_sizes(result, values)
        returned = self.to_tensors(operator, result, args, kwargs, tensors)
        outputs = [returned] if type(returned) is SpecTensor else _tensors_in(returned)
        step = self.log.add(operator.name, result, tensors, [x.memory for x in outputs])
        for x in tensors:
            if x.doubts:
                new_doubts = self._inherited(operator, kwargs, tensors, result, new_doubts)
                break
        for x in outputs:
            x.step, x.owner = step, self.log
            if new_doubts and not operator.signature.written:
                x.doubts = new_doubts
        if values is not None:
            for x, value in zip(outputs, _tensors_in(values), strict=False):
                x.constant = value
        if extent is not None:
            returned.extent, returned.extent_version = extent, returned.memory.version
        return returned

    def answer(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], tensors: list[SpecTensor]
    ) -> tuple[Any, frozenset[Condition]]:
        """The rule's result, and the guards that only its strides need."""
        scope, specs = self.scope, self.to_specs(args, tensors)
        key: Any = (operator, torch.get_default_dtype(), *specs, *map(type, specs))
        named = kwargs
        if kwargs:
            named = dict(zip(kwargs, self.to_specs(kwargs.values(), tensors), strict=True))
            key += (*named.items(), *map(type, named.values()))
        found = self._memo.get(key)
        if found is None:
            reads, self.log.op = scope.value_reads, operator.name
            try:
                found = self.doubting(operator, scope, specs, named)
            except (ShapeError, UnsupportedOp):
                self.log.add(operator.name, FAILED, tensors, [])
                raise
            finally:
                self.log.op = None
            if operator.is_memoisable and scope.value_reads == reads:
                if len(self._memo) >= MEMO_SIZE:
                    self._memo.clear()
                if type(found[0]) is TensorSpec:  # equal specs become one object, so that keys compare by identity
                    found = self._memo.setdefault(found[0], found[0]), found[1]
                self._memo[key] = found
        return found

    def doubting(self, work: Callable[..., _T], *args: Any) -> tuple[_T, frozenset[Condition]]:
        """Calls `work`, and returns its guards on layouts in place of recording them."""
        scope, outer = self.scope, self.scope.deferred
        found: list[Condition] = []
        scope.deferred = found
        try:
            return work(*args), frozenset(found) if found else _NO_DOUBTS
        finally:
            scope.deferred = outer

    def settle(self, tensor: Any) -> None:
        """The tensor's strides matter now, so records the guards that they need."""
        for doubt in sorted(getattr(tensor, "doubts", ()), key=str):
            if doubt is not doubts.UNKNOWN_LAYOUT:
                self.scope.confirm(doubt)

    def made(self, tensor: SpecTensor, step: int) -> SpecTensor:
        tensor.step, tensor.owner = step, self.log
        return tensor

    def _checked(self, operator: Operator, tensors: list[SpecTensor], check: Callable[..., None], *args: Any) -> None:
        self.log.op = operator.name
        try:
            check(*args)
        except ShapeError as error:
            error.op, error.origin = operator.name, self.scope.locate()
            self.log.add(operator.name, FAILED, tensors, [])
            raise
        finally:
            self.log.op = None

    def _inherited(
        self,
        operator: Operator,
        kwargs: dict[str, Any],
        tensors: list[SpecTensor],
        result: Any,
        own: frozenset[Condition],
    ) -> frozenset[Condition]:
        if operator.name in doubts.READS_STRIDES:
            self.settle(tensors[0])
        return own if doubts.is_blind(operator, kwargs, result) else own.union(*[x.doubts for x in tensors])

    def _values(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], tensors: list[SpecTensor], result: Any
    ) -> Any:
        """The op's real result, if its inputs are small constants."""
        for x in tensors:
            if x.constant is None:
                break
        else:
            try:
                return constants.compute(operator, args, kwargs, result)
            except constants.NotConstant:
                pass
        for at in operator.signature.written:
            for x in _written(operator, args, kwargs, at):
                self.adopt(x).memory.is_known = False
        return None


def _written(operator: Operator, args: Any, kwargs: dict[str, Any], at: int) -> list[Any]:
    return _tensors_in(args[at] if at < len(args) else kwargs.get(operator.signature.names[at]))


def _with_known_sizes(result: Any, values: Any) -> Any:
    if isinstance(result, (list, tuple)):
        return type(result)(map(_with_known_sizes, result, values))
    if type(result) is not TensorSpec:
        return values
    is_open = any(type(size) is not int for size in result.shape)
    return TensorSpec(values.shape, result.dtype, result.device, values.stride()) if is_open else result


def _tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [x for item in value for x in ((item,) if isinstance(item, torch.Tensor) else _tensors_in(item))]
    return [value] if isinstance(value, torch.Tensor) else []
