"""Runs the rules over a graph: once with its dynamic sizes, and again for a call that this answer does not cover."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import GraphModule

from compile_backend.restore import copied
from meta_kernels import ShapeError, Target, TensorSpec, UnsupportedOp, propagate, target
from meta_kernels.compat import dynamo as compat
from symbolic import Cond, Dim, Expr, evaluate, from_symint

_SpecOf = Callable[[torch.Tensor], TensorSpec]
_T = TypeVar("_T")
_log = logging.getLogger("compile_backend")
_REMEMBERED_SIZES = 4096
_NUMBERS = (bool, int, float, complex)


def unless_gap(work: Callable[[], _T]) -> _T | None:
    """Only a `ShapeError` says that eager would fail. Any other failure is ours, and must not stop the program."""
    try:
        return work()
    except ShapeError:
        raise
    except Exception:
        _log.info("the graph is run as written, since the backend failed on it", exc_info=True)
        return None


class Check:
    """Raises `ShapeError` for a graph that eager would refuse on these inputs."""

    def __init__(
        self, module: GraphModule, example_inputs: Sequence[Any], spec_of: _SpecOf = TensorSpec.from_tensor
    ) -> None:
        self.module, self.spec_of, self.target = module, spec_of, Target.local()
        self.hints: dict[str, int] = {}
        self._places: dict[Expr, tuple[int, int]] = {}  # for each dynamic size, an input and which of its sizes
        self._narrowed: list[Cond] = []
        self._verdicts: dict[tuple[int, ...], bool] = {}
        placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        examples = map(_with_dynamic_sizes, example_inputs, map(compat.example_of, placeholders))
        inputs = [self._declared(at, example) for at, example in enumerate(examples)]
        with target(self.target):
            self.report = propagate(module, *inputs, hints=self.hints, keep_going=True)
        self.is_conditional = bool(self._places and (self.report.requirements or self.report.guards))
        if _log.isEnabledFor(logging.INFO):
            for note in self.notes():
                _log.info("%s", note)

    def notes(self) -> list[str]:
        """A line for each node that has no answer of its own accord."""
        first: dict[Exception, Any] = {}
        for step in self.report.steps:
            if isinstance(step.result, Exception):
                first.setdefault(step.result, step)
        return [f"{step.name} is run unchecked, with all that uses it: {why}" for why, step in first.items()]

    def keep_graph(self) -> None:
        """Takes a copy for later calls, since another backend may rewrite the graph."""
        if self.is_conditional:
            self.module = copied(self.module)

    def narrow(self, condition: Cond | bool) -> None:
        """`holds` is then false wherever this is."""
        if isinstance(condition, Cond):
            self._narrowed.append(condition)
            self.is_conditional = True

    def sizes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        return tuple([_sizes_in(inputs[at])[which] for at, which in self._places.values()])

    def holds(self, sizes: tuple[int, ...], inputs: Sequence[Any]) -> bool:
        """Whether the report covers this call. Raises `ShapeError` if eager would refuse it."""
        if not self.is_conditional:
            return True
        verdict = self._verdicts.get(sizes)
        if verdict is None:
            verdict = bool(unless_gap(lambda: self._covers(sizes, inputs)))
            if len(self._verdicts) >= _REMEMBERED_SIZES:
                self._verdicts.clear()
            self._verdicts[sizes] = verdict
        return verdict

    def _covers(self, sizes: tuple[int, ...], inputs: Sequence[Any]) -> bool:
        named = {size.name: n for size, n in zip(self._places, sizes, strict=True) if isinstance(size, Dim)}
        if all(dim.name in named for dim in self.report.dims) and self.report.holds(named):
            return all(evaluate(condition, named) for condition in self._narrowed)
        with target(self.target):
            propagate(self.module, *[_described(x, self.spec_of) for x in inputs], keep_going=True)
        return False

    def _declared(self, at: int, example: Any) -> Any:
        described = _described(example, self.spec_of)
        if isinstance(described, (TensorSpec, Expr)):
            ours = [described] if isinstance(described, Expr) else _sizes_in(described)
            for which, (size, theirs) in enumerate(zip(ours, _sizes_in(example), strict=True)):
                if isinstance(size, Expr) and not size.symbols <= self._places.keys():
                    self._places.setdefault(size, (at, which))
                    hint = compat.hint_of(theirs)
                    if type(size) is Dim and hint is not None:
                        self.hints[size.name] = int(hint)
        return described


def _with_dynamic_sizes(given: Any, traced: Any) -> Any:
    """Dynamo passes real tensors, and keeps their dynamic sizes on the graph."""
    if not compat.is_plain_tensor(given) or not isinstance(traced, torch.Tensor):
        return given
    if given.layout is not torch.strided or given.is_nested or all(type(n) is int for n in _sizes_in(traced)):
        return given
    if [compat.hint_of(n) for n in _sizes_in(traced)[:-1]] != [compat.hint_of(n) for n in _sizes_in(given)[:-1]]:
        return UnsupportedOp("Dynamo has no example of its sizes, or the graph changes them in place")
    return traced


def _described(value: Any, spec_of: _SpecOf) -> Any:
    """An input as `propagate` takes it."""
    try:
        if compat.is_plain_tensor(value):
            return spec_of(value)
        if isinstance(value, torch.SymInt):
            size = from_symint(value)
            is_signed = isinstance(size, Dim) and type(size) is not Dim
            hint = compat.hint_of(value)
            return Dim(size.name, min=0) if is_signed and hint is not None and hint >= 0 else size
    except (UnsupportedOp, ValueError) as error:
        return error
    return (
        value
        if value is None or type(value) in _NUMBERS
        else UnsupportedOp(f"it is no plain tensor or number, but a {type(value).__name__}")
    )


def _sizes_in(value: Any) -> Sequence[Any]:
    if isinstance(value, torch.Tensor):
        return (*value.shape, *value.stride(), value.storage_offset())
    return (*value.shape, *value.stride, value.storage_offset) if isinstance(value, TensorSpec) else (value,)
