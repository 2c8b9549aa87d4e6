"""The calls of torch's API that a module's call makes, which must follow from its tensors' specs alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, NamedTuple

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.compat.ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from meta_kernels.compat.views import is_view, version_of
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.target import Target, ambient_target
from meta_kernels.device.functions.mode import HANDLERS, REPLAYABLE
from meta_kernels.device.replay.events import Playback, Recorder
from meta_kernels.device.replay.inert import ATOMS, Refused
from meta_kernels.device.replay.walk import TENSORS
from meta_kernels.device.replay.watch import unwatched
from meta_kernels.device.session import Session
from meta_kernels.program import checks
from meta_kernels.program.steps import Step, Tensor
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
        *(tensors_compat.device, compat.SET_GRAD_ENABLED, compat.ASSERT),
    }
)
_MOVES = frozenset({torch.Tensor.cuda, torch.Tensor.type})  # their handlers only call `to`
_MOST_STEPS = 4000  # a concrete session keeps no more
_RESULTS = frozenset({SpecTensor, type(None)})
_PLAIN = ATOMS | {torch.Size, *SYMBOLIC_TYPES}


class Call(NamedTuple):
    """One that has steps, with a record for each tensor."""

    func: Any
    args: Any
    kwargs: dict[str, Any]
    target: Target
    autocast: compat.Autocast
    module: int
    start: int  # the place of its first step in the run
    steps: list[Step]
    results: list[Tensor | None]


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


def _adopt(place: int, spec: TensorSpec, call: int, playback: Playback) -> None:
    """A real tensor enters the run where it is first used."""
    modules = playback.session.modules
    outer, modules.current = modules.current, playback.paths[call]
    tensor = playback.tensors[place] = playback.session.stand_ins.leaf_or_stand_in(playback.tensors[place], spec)
    modules.current = outer
    playback.records[place] = tensor.record.now()


class Tape:
    """It takes the function mode's calls, and hands each on to `answer` whatever it makes of it."""

    def __init__(self, session: Session, inputs: list[Any], answer: Callable[..., Any]) -> None:
        self._session, self._answer, self._steps = session, answer, session.log.run.steps
        self._inputs = {id(x): place for place, x in enumerate(inputs)}
        self.calls: list[Call] = []
        self.module = 0  # the number of the running call of a module
        self.recorder = Recorder(session, len(inputs))
        self.versions: dict[int, int] = {}  # the first of each input that it uses
        self.used: dict[int, SpecTensor] = {}  # their stand-ins, once the call has ended
        self.follows_node = False  # its first step comes before any node of its own
        self._node, self._hooks = dispatcher.next_autograd_node(), compat.saved_tensor_hooks()
        self._start = self._end = len(self._steps)
        self._refusal: str | None = None
        self._is_inside = False

    def __call__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func not in _QUERIES and not _is_pure(func):
            self._refusal = f"it calls {getattr(func, '__name__', func)}"
        if self._is_inside or self._refusal:
            return self._answer(func, types, args, kwargs)
        return unwatched(self._record, func, types, args, kwargs or {})

    def note_real(self, func: Any) -> None:
        """The host has answered a call, from real data."""
        if func not in _QUERIES:
            self._refusal = "it computes on the host"

    def _record(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._end != len(self._steps):
            self._refusal = "it runs an op outside torch's functions, or one that fails"
        if compat.saved_tensor_hooks() != self._hooks:  # as in a checkpoint inside the call
            self._refusal = "it saves tensors in a way of its own"
        given = self._placed(args), {name: self._placed(x) for name, x in kwargs.items()}
        state, self._end = (ambient_target(), compat.autocast()), len(self._steps)
        try:
            self._is_inside = True
            result = self._answer(func, types, args, kwargs)
        except BaseException:
            self._refusal = "a call in it fails"
            raise
        finally:
            self._is_inside = False
        steps, self._end = self._steps[self._end :], len(self._steps)
        if func in _QUERIES:
            return result
        results = [result] if type(result) is SpecTensor else flat([result])
        is_setter = not steps and (result is None or func.__name__.endswith("_"))  # such as `requires_grad_`
        if is_setter or not _RESULTS.issuperset(map(type, results)):
            self._refusal = f"it calls {func.__name__}"
        elif steps:
            self.follows_node |= not self.calls and dispatcher.next_autograd_node() == self._node
            records = [None if x is None else x.record for x in results]
            self.calls.append(Call(func, *given, *state, self.module, self._end - len(steps), steps, records))
        return result

    def _placed(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is tuple or kind is list:
            return kind(map(self._placed, value))
        if (place := self._inputs.get(id(value))) is not None and kind in TENSORS:  # one that is freed leaves its id
            return self._use(value, place).record
        if kind is SpecTensor:
            return value.record
        if kind is not slice or not _PLAIN.issuperset(map(type, (value.start, value.stop, value.step))):
            self._refusal = f"it hands torch a {kind.__name__}"
            return None
        return value

    def _use(self, tensor: Any, place: int) -> SpecTensor:
        start, stand_in = len(self._steps), self._session.to_spec_tensor(tensor)
        if place not in self.versions:
            with tensors_compat.without_torch_function():
                self.versions[place] = version_of(stand_in) or 0
            self.recorder.name(stand_in.record.now(), place)
            self.recorder.note(partial(_adopt, place, stand_in.spec, self.module), start, len(self._steps) - start)
        return stand_in  # type: ignore[no-any-return]

    def take_inputs(self, inputs: list[Any]) -> None:
        self.used = {place: self._session.to_spec_tensor(inputs[place]) for place in self.versions}

    def close(self) -> None:
        """Cycles hold the tape, which must not keep a tensor from being freed."""
        self.used, self._hooks, self._session.log.copies = {}, None, None

    def finish(self) -> dict[tuple[Any, int], int]:
        """Numbers the places of the steps, each of which is the user's line and a call of a module."""
        if self._refusal or self._end != len(self._steps):
            raise Refused(self._refusal or "it runs an op outside torch's functions")
        if self._end - self._start > _MOST_STEPS:
            raise Refused("it is too long")
        wheres, numbers = dict[tuple[Any, int], int](), dict[int, int]()
        for call in self.calls:
            for step in call.steps:
                if step.operator and (checks.reads_indices(step.operator) or checks.reads_storage(step.operator)):
                    raise Refused(f"{step.op} is checked against values")
                numbers[id(step)] = wheres.setdefault((step.place[0], call.module), len(wheres))
        self.recorder.catch_up(lambda step: numbers.get(id(step), -1))
        return wheres

    def casts(self) -> dict[int, int]:
        """The weights that autocast has put into its cache, each with the cast. Call it without the function mode."""
        found = {}
        for call in self.calls if not torch.is_inference_mode_enabled() else ():
            dtypes, is_enabled, has_cache = call.autocast
            for step in call.steps[:-1] if has_cache and any(is_enabled) else ():
                is_lowered = step.op == "aten._to_copy" and step.result.dtype is dtypes[step.result.is_cuda]
                if is_lowered and is_enabled[step.result.is_cuda]:
                    x = self.used.get(place := self.recorder.place(step.operands[0]))
                    if x is not None and x.dtype is torch.float32 and x.requires_grad and x.is_leaf and not is_view(x):
                        found[place] = self.recorder.place(step.results[0])
        return found
