"""The values of tensors that follow from real data. Most are never read, so nothing is computed until one is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import torch
from torch.nn import Parameter

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.views import version_of
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import CPU, TensorSpec, storage_bytes, storage_span, unrecorded_spec
from meta_kernels.program.interpreter import REFUSALS, compute, for_real
from meta_kernels.program.steps import Step, Storage, Tensor
from meta_kernels.tensors.subclasses import is_wrapper
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import flat, tensors_in
from symbolic import Cond, Expr
from symbolic.floats import OpaqueFloat

SMALL = 256  # elements; a real input or a weight of no more keeps its values
MAX_ELEMENTS = 1 << 24  # of any one tensor that is computed
_COPIED = 1 << 16  # a real tensor of more floats is read where it lies, unless it has changed by then
_PROBES = 64
_MAX_WORK = 1 << 27  # elements that one read may compute
_MAX_DEPTH = 512  # of calls that wait for each other, so that a counter in a long loop holds no history
_SYMBOLS = (Expr, Cond, OpaqueFloat)
_is_typical, _spec_of = attrgetter("is_typical"), attrgetter("spec")


class Contents:
    """What a storage holds between two writes. It never changes, so calls may be computed in any order."""

    __slots__ = ("_memory", "_source", "call", "is_typical", "shift")

    def __init__(
        self, source: Callable[[], Any] | int, call: PendingOp | None = None, *, is_typical: bool = False
    ) -> None:
        """`source` gives any real tensor on the memory, or None. With a `call`, it is the place among its outputs."""
        self._source: Any = source
        self._memory: Any = None
        self.call = call  # that has to be computed first
        self.is_typical = is_typical  # made up, or computed from values that are
        self.shift = 0  # the bytes at the start of the storage that are left out

    @property
    def memory(self) -> Any:
        if (source := self._source) is not None:
            self._memory = source() if self.call is None else self.call.memories and self.call.memories[source]
            self._source = self.call = None
        return self._memory


def held(real: torch.Tensor, *, is_steady: bool = False) -> Contents:
    """For a real tensor, at its own offset. `is_steady` if only torch's ops, which count writes, may change it."""
    with for_real():
        most = _COPIED if real.is_floating_point() else MAX_ELEMENTS
        if not is_steady and (span := int(storage_span(unrecorded_spec(real)))) <= most:
            flat = torch.empty(0, dtype=real.dtype, device=real.device)
            copy = flat.set_(real.untyped_storage(), real.storage_offset(), (span,), (1,)).to(CPU, copy=True)
            contents = Contents(lambda: copy)
            contents.shift = int(real.storage_offset()) * real.itemsize
            return contents
        state = version_of if is_steady or not real.is_cpu else _state
        before = state(real)
    return Contents(lambda: real.detach() if real.is_cpu and state(real) == before else None)


def _state(real: torch.Tensor) -> Any:
    """NumPy's writes are not counted, so a few elements stand for the rest."""
    span = int(storage_span(unrecorded_spec(real)))
    probes = real.as_strided((_PROBES,), (span // _PROBES,))
    return version_of(real), probes.contiguous().view(torch.uint8).tolist()


class PendingOp:
    """An op on contents. `outputs` has, for each storage that it fills, the place of a result or `~` of an operand."""

    __slots__ = ("args", "depth", "kwargs", "memories", "op", "operands", "outputs", "seed", "specs")

    def __init__(self, step: Step, operands: list[Contents | None], outputs: list[int], seed: int | None) -> None:
        assert step.operator is not None
        self.op, self.args, self.kwargs, self.seed = step.operator.op, step.args, step.kwargs, seed
        self.operands, self.outputs = operands, outputs  # an operand without contents is not read
        self.specs = list(map(_spec_of, step.results))
        self.depth: int = 1 + max([x.call.depth for x in operands if x and x.call], default=0)
        self.memories: list[Any] | None = None

    @property
    def work(self) -> Any:
        given = flat([*self.args, *self.kwargs.values(), *self.specs])
        return sum([_elements(x) for x in given if type(x) is TensorSpec])

    def result(self, written: dict[Any, Any]) -> Any:
        """`written` has the memory to use in place of that of some operands, or None for a new one."""
        queue = iter(self.operands)

        def real(value: Any) -> Any:
            if type(value) is not TensorSpec:
                return value
            if (contents := next(queue)) is None:
                return torch.empty((), dtype=value.dtype, device=CPU).expand(value.shape)  # type: ignore[arg-type]
            return _operand(written.get(contents, contents.memory), contents.shift, value)

        return compute(self.op, self.args, self.kwargs, real, self.seed)

    def run(self) -> None:
        try:
            targets: list[Any] = [self.operands[~place] for place in self.outputs if place < 0]
            copies = {contents: _copy(_required(contents.memory)) for contents in targets}
            results = tensors_in(self.result(copies))
            self.memories = [
                copies[self.operands[~place]] if place < 0 else _laid_out(results[place], self.specs[place])
                for place in self.outputs
            ]
        except REFUSALS:
            self.memories = [None] * len(self.outputs)
        self.operands, self.depth = [], 0


def _required(memory: Any) -> Any:
    if memory is None:
        raise ValueError("an operand could not be computed")
    return memory


def _copy(memory: torch.Tensor) -> torch.Tensor:
    storage = memory.untyped_storage()
    if memory.is_contiguous() and memory.nbytes == storage.nbytes() and not (memory.is_conj() or memory.is_neg()):
        return memory.clone()
    return torch.empty(0, dtype=torch.uint8, device=CPU).set_(storage.clone())


def _operand(memory: Any, shift: int, spec: Any) -> torch.Tensor:
    """As `_view`, but it may be `memory` itself, so the program must not get it."""
    is_same = not shift and memory is not None and unrecorded_spec(memory) == spec
    return memory if is_same else _view(memory, shift, spec)


def _view(memory: Any, shift: int, spec: Any) -> torch.Tensor:
    offset, rest = divmod(spec.storage_offset * spec.dtype.itemsize - shift, spec.dtype.itemsize)
    if 0 in spec.shape:
        return torch.empty(spec.shape, dtype=spec.dtype, device=CPU)
    storage = _required(memory).untyped_storage()
    if rest or offset < 0 or storage_bytes(spec) - shift > storage.nbytes():
        raise ValueError("the view reaches past what is known")
    real = torch.empty(0, dtype=spec.dtype, device=CPU).set_(storage, offset, spec.shape, spec.stride)
    if spec.is_conj or spec.is_neg:
        compat.set_bits(real, spec.is_conj, spec.is_neg)
    return real


def _laid_out(real: torch.Tensor, spec: Any) -> Any:
    """The CPU's kernel may have chosen other strides than the GPU's."""
    if real.dtype is not spec.dtype or real.shape != spec.shape:  # the default dtype may have changed since
        return None
    if TensorSpec.from_tensor(real) == spec.replace(device=CPU):
        return real
    memory = torch.empty(int(storage_bytes(spec)), dtype=torch.uint8, device=CPU)
    _view(memory, 0, spec).copy_(real)
    return memory


def _run_before(operands: Sequence[Contents | None]) -> bool:
    """Computes the calls that they wait for, unless that is too much work."""
    found: set[PendingOp] = set()
    pending = list(operands)
    while pending:
        call = (contents := pending.pop()) and contents.call
        if call and call.memories is None and call not in found:
            found.add(call)
            pending += call.operands
    if sum([call.work for call in found]) > _MAX_WORK:
        return False
    order = sorted(found, key=lambda call: -call.depth)
    found.clear()
    while order:  # each lets go of its operands as it is done
        order.pop().run()
    return True


@lru_cache(1 << 12)
def _elements(spec: TensorSpec) -> Any:
    """Infinite unless the spec is free of symbols."""
    is_known = type(spec.storage_offset) is int and all(type(n) is int for n in spec.shape + spec.stride)
    return math.prod(spec.shape) if is_known and spec.device.type != "meta" else math.inf


def _has_symbols(values: Iterable[Any]) -> bool:
    for value in values:
        if type(value) is not TensorSpec and (
            _has_symbols(value) if isinstance(value, (list, tuple)) else isinstance(value, _SYMBOLS)
        ):
            return True
    return False


def _is_float(spec: TensorSpec) -> bool:
    return spec.dtype.is_floating_point or spec.dtype.is_complex


class Flow:
    """Gives contents to the storages that the steps of a run fill.

    `sample` makes up contents for a tensor that has none. `seed` says how a random op draws, or None not to follow it.
    """

    def __init__(self) -> None:
        self.sample: Callable[[Tensor], Contents] | None = None
        self.seed: Callable[[Step], int | None] | None = None
        self.are_draws_typical = False

    def operands(self, step: Step, *, is_read: bool = False) -> list[Contents | None] | None:
        """What the step's operands hold before it, if all that it reads is known. Call it before the step is added."""
        operator = step.operator
        assert operator is not None
        found: list[Contents | None] = []
        for x in () if operator.info.reads_shapes_only else step.operands:
            if (contents := x.storage.contents) is None:
                if operator.info.overwrites and not found and not _is_float(x.spec) and x.spec == x.storage.spec:
                    contents = _blank(x.spec)
                elif self.sample and (is_read or _is_sampled(step, operator)) and is_affordable(x.storage):
                    contents = self.sample(x)
                else:
                    return None
            found.append(contents)
        if operator.namespace != "aten" or not (operator.is_deterministic or operator.is_seeded):
            return None
        if _has_symbols(step.args) or _has_symbols(step.kwargs.values()):
            return None
        most = math.inf if operator.info.reads_shapes_only else MAX_ELEMENTS + 1
        for x in step.operands:
            if _elements(x.spec) >= most:
                return None
        return [None] * len(step.operands) if operator.info.reads_shapes_only else found

    def follow(self, step: Step, at: int, operands: list[Contents | None]) -> None:
        """For a step that was added at that place, with what `operands` gave."""
        operator = step.operator
        assert operator is not None
        storages = {x.storage: place for place, x in enumerate(step.results) if x.storage.made == at}
        if step.written and not operator.is_inplace_view:
            places = {x: place for place, x in reversed(list(enumerate(step.operands)))}
            storages |= {x.storage: ~places[x] for x in step.written}
        if not storages or not all(map(is_affordable, storages)):
            return
        if step.written and any(x.storage.resized and x.now().spec != x.spec for x in step.written):
            return
        seed = None
        if operator.is_seeded:
            is_initialiser = any(_is_float(x.spec) for x in step.written)  # weights are never drawn
            if is_initialiser or not self.seed or (seed := self.seed(step)) is None:
                return
        call = PendingOp(step, operands, list(storages.values()), seed)
        if call.depth > _MAX_DEPTH:
            with for_real():
                if call.work > _COPIED or not _run_before(operands):
                    return
            call.depth = 1
        is_typical = any(map(_is_typical, filter(None, operands))) or (operator.is_seeded and self.are_draws_typical)
        for index, (storage, place) in enumerate(storages.items()):
            storage.contents = Contents(index, call, is_typical=is_typical)
            if place < 0:
                storage.contents.shift = operands[~place].shift  # type: ignore[union-attr]

    def result(self, step: Step) -> tuple[Any, bool] | None:
        """For an op that reads values: what it really returns, and whether that rests on typical ones."""
        assert step.operator is not None
        if step.operator.writes or step.operator.is_seeded or (operands := self.operands(step, is_read=True)) is None:
            return None
        try:
            with for_real():
                if not _run_before(operands):
                    return None
                return PendingOp(step, operands, [], None).result({}), any(x and x.is_typical for x in operands)
        except REFUSALS:
            return None


def _blank(spec: TensorSpec) -> Contents:
    return Contents(lambda: torch.zeros(int(storage_bytes(spec)), dtype=torch.uint8, device=CPU))


def _is_sampled(step: Step, operator: Operator) -> bool:
    """Whether the program may come to depend on what it makes or writes, as on any integers and masks."""
    if type(result := step.result) is TensorSpec:
        is_discrete = not _is_float(result)
    else:
        is_discrete = any(type(x) is TensorSpec and not _is_float(x) for x in flat(result))
    if is_discrete and not operator.is_view:
        return True
    if (kind := operator.info.sampled) is None:
        return False
    if kind == "distribution":
        return bool(_elements(result) <= _COPIED)
    if kind == "scores":
        return not torch.is_grad_enabled()
    if kind == "bound":
        return any(x.storage.contents and x.spec.ndim for x in step.operands)
    return kind == "always" or _is_masking(step, kind)


def _is_masking(step: Step, kind: str) -> bool:
    """Whether it may rule out some of a few rows of scores, which the program must then not pick."""
    for x in step.operands:
        if len(x.spec.shape) > 2:
            return False
    if kind == "assignment" and _elements(step.operands[1].spec) != 1:
        return False
    if kind == "diagonal" or -math.inf in step.args or math.inf in step.args:
        return True
    return any((held := x.storage.contents) and not (held.is_typical and _is_float(x.spec)) for x in step.operands)


def is_affordable(storage: Storage) -> bool:
    return _is_affordable(storage.spec)


@lru_cache(1 << 12)
def _is_affordable(spec: TensorSpec) -> bool:
    size = storage_bytes(spec) if _elements(spec) < math.inf else None
    return type(size) is int and size <= MAX_ELEMENTS * spec.dtype.itemsize


def read(contents: Contents | None, spec: TensorSpec) -> torch.Tensor | None:
    """The values, as a real tensor that must not be written."""
    if contents is None or _elements(spec) == math.inf:
        return None
    try:
        with for_real():
            return _view(contents.memory, contents.shift, spec) if _run_before([contents]) else None
    except REFUSALS:
        return None


def values_of(x: Tensor | None) -> torch.Tensor | None:
    """What the tensor holds at the end of the run so far, if that is known exactly."""
    if x is None or (contents := x.storage.contents) is None or contents.is_typical:
        return None
    return read(contents, x.spec)


def item_of(x: Tensor) -> Any:
    """The number in a tensor of one element, if that is known exactly."""
    if (contents := x.storage.contents) is None or contents.is_typical or type(x.spec.storage_offset) is not int:
        return None
    try:
        with for_real():
            is_ready = contents.call is None or contents.call.memories is not None or _run_before([contents])
            return _operand(contents.memory, contents.shift, x.spec).item() if is_ready else None
    except REFUSALS:
        return None


def value_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """The same for a spec tensor."""
    return values_of(tensor.record and tensor.record.now()) if type(tensor) is SpecTensor else None


def readable(tensor: Any) -> torch.Tensor | None:
    """The real values of a tensor from outside the run, unless it has none or is a parameter."""
    if isinstance(tensor, SpecTensor):  # of a session around this one
        values = value_of(tensor)
        with for_real():
            return values if values is not None and values.storage_offset() == tensor.spec.storage_offset else None
    is_plain = type(tensor) is torch.Tensor
    if not is_plain and (not isinstance(tensor, torch.Tensor) or isinstance(tensor, Parameter) or is_wrapper(tensor)):
        return None
    with for_real():
        if tensor.is_meta or tensor.layout is not torch.strided or tensor.is_nested:
            return None
        if tensor.numel() and not tensor.untyped_storage().nbytes():  # freed, or torch's own alias of a spec tensor
            return None
        real: torch.Tensor = tensor if is_plain and not tensor.requires_grad else tensor.detach()
        return real


def with_known_sizes(result: Any, real: Any) -> Any:
    """A rule's result, with what the op really returned in place of the symbols for values."""
    if isinstance(result, (list, tuple)):
        return type(result)(map(with_known_sizes, result, real))
    if type(result) is not TensorSpec:
        return real
    if all(type(size) is int for size in result.shape):
        return result
    with for_real():
        return TensorSpec(real.shape, result.dtype, result.device, real.stride())
