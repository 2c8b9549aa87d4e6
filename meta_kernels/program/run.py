"""`Run`: the steps of a program in order, with what each aliases and writes."""

from __future__ import annotations

from contextvars import ContextVar
from itertools import count
from typing import Any, TypeVar, cast

import torch

from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.program import composites, contents
from meta_kernels.program.marks import Holder, Mark
from meta_kernels.program.steps import Step, Storage, Tensor, with_operands
from meta_kernels.program.window import Window
from meta_kernels.tensors.trees import flat

_T = TypeVar("_T")
MAY_REWRITE = ContextVar("may_rewrite", default=True)  # whether other ops may stand for one that would pin a size


class Run:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.steps: list[Step] = []
        self.flow = contents.Flow()
        self.is_concrete = False  # it has no symbols, so values are computed or typical, and never formulas
        self.has_ended = False
        self.is_rewritten = False  # see `MAY_REWRITE`: it has eager's results, but needs more memory
        self.marks: list[tuple[int, Mark, Any]] = []  # each with the place of the step that follows it
        self.holders: dict[Storage, Holder] = {}
        self.frees: list[Storage] | None = None  # where storages go as they are freed, if anything follows the run
        self.flags: set[Tensor] = set()  # the masks and integers of data that a test has read
        self._free_count = count()
        self._sharing: dict[Any, composites.Sharing] = {}

    def add(self, step: Step) -> Step:
        """Records a call of an op, and fills in its `results` and `written`."""
        operator, result, at = step.operator, step.result, len(self.steps)
        assert operator is not None
        known = None if operator.is_view else self.flow.operands(step)
        self.steps.append(step)
        if operator.writes and operator.is_writing(step.args, step.kwargs):
            self._write(step, operator, at)
            if operator.info.rebinds:
                return step
        elif operator.aliases_by_definition:
            self._open(step, operator, at)
        elif type(result) is TensorSpec:
            step.results = (Tensor(result, step.operands[0].storage if operator.is_view else Storage(result, at), at),)
        elif operator.aliasing is Aliasing.EACH:
            step.results = [Tensor(spec, x.storage, at) for spec, x in zip(result, step.operands, strict=True)]
        else:
            base = step.operands[0].storage if operator.is_view else None
            step.results = [Tensor(x, base or Storage(x, at), at) for x in _specs(result)]
        if operator.name == "aten._pin_memory" or (step.kwargs and step.kwargs.get("pin_memory")):
            step.results[0].storage.is_pinned = True
        if known is not None:
            self.flow.follow(step, at, known)
        return step

    def add_opaque(self, step: Step, *, may_alias: bool = False, may_write: bool = False) -> Step:
        """Records results of unknown value. An exception in the result stands for one that has no answer."""
        at = len(self.steps)
        self.steps.append(step)
        specs: Any = [step.result] if isinstance(step.result, Exception) else _specs(step.result)
        for x in step.operands if may_write else ():
            x.storage.write()
        step.results = [Tensor(spec, Storage(spec, at), at) for spec in specs]
        for x in step.results if may_alias else ():
            x.storage.link([source.storage for source in step.operands])
        return step

    def add_leaf(self, kind: str, spec: Any, place: Any, values: Any = None, is_steady: bool = False) -> Tensor:
        """Records a tensor of the caller's. `values` are those that it states; a real tensor is never written.

        `is_steady` if nothing else will write it either, as for a module's buffer.
        """
        at, step = len(self.steps), Step(kind, (), {}, [], spec, place)
        self.steps.append(step)
        leaf = Tensor(spec, Storage(spec, at), at)
        step.results = (leaf,)
        leaf.storage.is_callers = True
        leaf.stated = values
        if type(values) is torch.Tensor:
            leaf.storage.contents = contents.held(values, is_steady=is_steady)
        return leaf

    def mark(self, mark: Mark, value: Any = None) -> None:
        self.marks.append((len(self.steps), mark, value))

    def free(self, storage: Storage, at: int) -> None:
        """`at` is the first step that runs without it."""
        storage.freed, storage.freed_after = at, next(self._free_count)
        if self.frees is not None:
            self.frees.append(storage)

    def rewind(self, length: int) -> None:
        """Drops the steps after the first `length`, which were only tried."""
        del self.steps[length:]
        at = len(self.marks)
        while at and self.marks[at - 1][0] > length:
            at -= 1
            self.marks[at] = (length, *self.marks[at][1:])

    def forget(self, end: int) -> None:
        """Drops the steps before `end`, and all that only they need. `steps` and `marks` must be windows."""
        steps, marks = cast(Window, self.steps), cast(Window, self.marks)
        for step in steps.forget(end):
            for x in step.written:
                x.storage.writes = ()
                (x.first or x).now()  # which lets go of the records between the two
                if x.first and x.successor:  # an old step that is kept must not hold every later record
                    x.successor = x.first
        places = [at for at, (start, mark, _) in enumerate(marks, marks.start) if mark is Mark.CONTEXT and start <= end]
        marks.forget(max(places, default=marks.start))
        for storage in [each for each in self.holders if each.freed is not None]:
            del self.holders[storage]
        self._sharing.clear()

    def callers(self, start: int = 0) -> list[Storage]:
        """The storages that were there before the run: those with a holder, and those of steps from `start` on."""
        brought = [x.storage for step in self.steps[start:] if not step.operator for x in step.results]
        return [storage for storage in dict.fromkeys([*self.holders, *brought]) if storage.is_callers]

    def _write(self, step: Step, operator: Operator, at: int) -> None:
        step.written = written = written_among(step, step.operands)
        if operator.updates_self and (step.result is None or (len(written) == 1 and step.result == written[0].spec)):
            for x in written:
                x.storage.write(x.succeed(step.result or x.spec, x.storage, at))
            step.results = [] if step.result is None else [written[0].now()]
            return
        args, kwargs = step.arguments()
        returned = operator.written_tensors(args, kwargs, step.result)
        specs = {x: spec for given, new in returned for x, spec in zip(flat(given), flat(new), strict=True)}
        if operator.info.rebinds:
            _rebind(step, operator.info.rebinds == "to source", specs.get(step.operands[0]), at)
        else:
            for x in step.written:
                if (spec := specs.get(x, x.spec)) is not x.spec and spec != x.spec:
                    x.storage.resized += ((at, spec),)
                later = x.succeed(spec, x.storage, at)
                if not operator.is_inplace_view:
                    x.storage.write(later)
        places = dict(zip(dict(operator.signature.returned_writes), returned, strict=True))
        results: list[Tensor] = []
        for index, part in enumerate(step.result if operator.signature.returns > 1 else (step.result,)):
            if index in places:
                results += [x.now() for x in flat(places[index][0])]
            else:
                results += [Tensor(spec, Storage(spec, at), at) for spec in _specs(part)]
        step.results = results

    def _open(self, step: Step, operator: Operator, at: int) -> None:
        specs, key = _specs(step.result), (step.op, repr((step.args, step.kwargs)))
        if key not in self._sharing:
            self._sharing[key] = composites.sharing(self.scope, step, len(specs))
        results = []
        for spec, (places, is_certain) in zip(specs, self._sharing[key], strict=True):
            sources = [step.operands[place].storage for place in places]
            if not is_certain:
                results.append(Tensor(spec, Storage(spec, at), at))
                results[-1].storage.link(sources)
            elif operator.aliasing is Aliasing.CONVERSION:
                results.append(step.operands[0].succeed(spec, sources[0], at))
            else:
                results.append(Tensor(spec, sources[0], at))
        step.results = results


def written_among(step: Step, tensors: list[_T]) -> list[_T]:
    """`tensors` has one for each of the step's operands. These are the ones that it writes."""
    operator, first = step.operator, step.args[0] if step.args else None
    assert operator is not None
    if operator.updates_self and type(first) is TensorSpec:
        return tensors[:1]
    if operator.updates_self and type(first) is tuple and set(map(type, first)) == {TensorSpec}:
        return tensors[: len(first)]
    kinds = set(map(type, tensors))
    return [x for x in operator.written_arguments(*with_operands(step.args, step.kwargs, tensors)) if type(x) in kinds]


def _rebind(step: Step, has_source: bool, spec: Any, at: int) -> None:
    """As in `x.set_(source)`."""
    x, source = step.operands[0], step.operands[1] if has_source else None
    spec = spec or step.operands[-1].spec
    x.succeed(spec, source.storage if source else Storage(spec, at), at)


def _specs(result: Any) -> list[TensorSpec]:
    return [x for x in flat(result) if type(x) is TensorSpec]
