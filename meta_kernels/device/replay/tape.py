"""The calls of torch's API that a module's call makes, which must follow from its tensors' specs alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, NamedTuple

import torch

from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.compat.ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from meta_kernels.compat.views import is_view, version_of
from meta_kernels.core.target import Target, ambient_target
from meta_kernels.device.functions.mode import HANDLERS, REPLAYABLE
from meta_kernels.device.replay.events import Playback, Recorder
from meta_kernels.device.replay.inert import ATOMS, Refused
from meta_kernels.device.replay.watch import unwatched
from meta_kernels.device.session import Session
from meta_kernels.program import checks
from meta_kernels.program.steps import Step
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import flat

_FIELDS = (
    "shape dtype device ndim layout requires_grad is_leaf is_cuda is_cpu is_meta is_mps is_xpu is_sparse is_nested"
)
_METHODS = """
    size dim ndimension numel nelement __len__ stride storage_offset is_contiguous is_floating_point is_complex
    element_size get_device is_inference
"""
# The functions whose answers the key of a call settles.
_QUERIES = frozenset(
    {
        *[getattr(torch.Tensor, name).__get__ for name in _FIELDS.split()],
        *[getattr(torch.Tensor, name) for name in _METHODS.split()],
        *(torch.numel, torch.is_floating_point, torch.is_complex, torch.result_type, torch.promote_types),
        *(tensors_compat.device, compat.SET_GRAD_ENABLED),
    }
)
_MOVES = frozenset({torch.Tensor.cuda, torch.Tensor.type})  # their handlers only call `to`
_PLAIN = ATOMS | {torch.Size, *SYMBOLIC_TYPES}


class Operand(NamedTuple):
    place: int


class Call(NamedTuple):
    """With an `Operand` for each tensor."""

    func: Any
    args: Any
    kwargs: dict[str, Any]
    target: Target
    autocast: compat.Autocast
    where: int
    results: list[int | None]


@lru_cache(1 << 12)
def _is_pure(func: Any) -> bool:
    """Whether it is one of torch's own, whose ops follow from its arguments alone."""
    if func in HANDLERS:
        return func in REPLAYABLE or func in _MOVES
    if type(func) is FunctionType:
        return func.__code__.co_filename.startswith(compat.PURE_FILES) and func.__module__.startswith("torch")
    if isinstance(func, (OpOverload, OpOverloadPacket)):
        return str(func).startswith("aten.")
    return not isinstance(func, HigherOrderOperator)


def _adopt(place: int, call: int, playback: Playback) -> None:
    """A real tensor enters the run where it is first used."""
    tensor, session = playback.tensors[place], playback.session
    if type(tensor) is not SpecTensor or tensor.owner is not session.log:
        outer, session.modules.current = session.modules.current, playback.paths[call]
        tensor = playback.tensors[place] = session.stand_ins.leaf_or_stand_in(tensor)
        session.modules.current = outer
    playback.records[place] = tensor.record.now()


class Tape:
    """It stands in for the function mode's own way with a call, and never disturbs that."""

    def __init__(self, session: Session, inputs: list[Any], answer: Callable[..., Any]) -> None:
        self._session, self._answer = session, answer
        self._inputs = {id(x): place for place, x in enumerate(inputs)}
        self.start = len(session.log.run.steps)
        self.calls: list[Call] = []
        self.wheres: dict[tuple[Any, int], int] = {}  # each is the user's line, and a call of a module
        self.module = 0  # the number of the running call of a module
        self.recorder = Recorder(session, len(inputs), self._where_of)
        self.used: dict[int, tuple[SpecTensor, int | None]] = {}  # the inputs' stand-ins, each with its first version
        self.casts: dict[int, int] = {}  # the weights that autocast has cached, each with the cast
        self.refusal: str | None = None
        self._is_inside = False

    def __call__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func not in _QUERIES and not _is_pure(func):
            self.refusal = self.refusal or f"it calls {getattr(func, '__name__', func)}"
        if self._is_inside or self.refusal:
            return self._answer(func, types, args, kwargs)
        return unwatched(self._record, func, types, args, kwargs or {})

    def _record(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = self._unless_refused(self._begin, args, kwargs)
        refusal, self.refusal, self._is_inside = self.refusal, "a call in it has failed", True
        try:
            result = self._answer(func, types, args, kwargs)
        finally:
            self._is_inside = False
        self.refusal = refusal if self.refusal == "a call in it has failed" else self.refusal
        self._unless_refused(self._end, func, given, result)
        return result

    def _unless_refused(self, work: Callable[..., Any], *args: Any) -> Any:
        try:
            return None if self.refusal else work(*args)
        except Refused as refused:
            self.refusal = str(refused)

    def finish(self) -> None:
        if self.refusal or self.recorder.is_behind:
            raise Refused(self.refusal or "it runs an op outside torch's functions")
        self.recorder.catch_up()

    def _begin(self, args: Any, kwargs: dict[str, Any]) -> Any:
        self.finish()
        args = self._placed(args)
        return args, {name: self._placed(value) for name, value in kwargs.items()}, ambient_target(), compat.autocast()

    def _placed(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is tuple or kind is list:
            return kind(map(self._placed, value))
        if kind is slice and _PLAIN.issuperset(map(type, (value.start, value.stop, value.step))):
            return value
        if (place := self._inputs.get(id(value))) is not None:
            if place not in self.used:
                self._use(value, place)
            return Operand(place)
        if kind is not SpecTensor:
            raise Refused(f"it hands torch a {kind.__name__}")
        return Operand(self.recorder.place(value.record))

    def _use(self, tensor: Any, place: int) -> None:
        stand_in = self._session.to_spec_tensor(tensor)
        with tensors_compat.without_torch_function():
            self.used[place] = stand_in, version_of(stand_in)
        self.recorder.skip()
        self.recorder.name(stand_in.record.now(), place)
        self.recorder.events.append(partial(_adopt, place, self.module))

    def _end(self, func: Any, given: Any, result: Any) -> None:
        steps = self.recorder.catch_up()
        if func in _QUERIES:
            return
        results = flat([result])
        if not all(x is None or type(x) is SpecTensor for x in results):
            raise Refused(f"{func.__name__} gives what is no tensor")
        places = [None if x is None else self.recorder.place(x.record) for x in results]
        if steps:
            self._check(func, steps, given[3])
            self.calls.append(Call(func, *given, self._where_of(steps[0].place), places))
        elif result is None or func.__name__.endswith("_"):  # as `requires_grad_`, which leaves no step
            raise Refused(f"it calls {func.__name__}")

    def _check(self, func: Any, steps: list[Step], autocast: compat.Autocast) -> None:
        for step in steps:
            assert step.operator is not None
            if checks.reads_indices(step.operator) or checks.reads_storage(step.operator):
                raise Refused(f"{step.op} is checked against values")
            if step.op == "aten._to_copy" and len(steps) > 1 and autocast.has_cache:
                self._note_cast(step, autocast)

    def _note_cast(self, step: Step, autocast: compat.Autocast) -> None:
        place, spec = self.recorder.place(step.operands[0]), step.result
        is_lowered = autocast.is_enabled[spec.is_cuda] and spec.dtype is autocast.dtypes[spec.is_cuda]
        if is_lowered and place in self.used and not torch.is_inference_mode_enabled():
            x = self.used[place][0]
            with tensors_compat.without_torch_function():
                if x.dtype is torch.float32 and x.requires_grad and x.is_leaf and not is_view(x):
                    self.casts[place] = self.recorder.place(step.results[0])

    def _where_of(self, place: Any) -> int:
        return self.wheres.setdefault((place[0], self.module), len(self.wheres))
