"""What the questions about a run's values leave for later ones. Without it, a loop would be read again at each turn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakKeyDictionary

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values import recipes
from meta_kernels.program.values.numbers import Number
from meta_kernels.program.values.variables import Index, Variables
from symbolic import Size

_READS_VALUE = ("aten._local_scalar_dense", "aten.is_nonzero", "aten.item", "aten.equal")
_MASKING = frozenset(
    {"arange", "cat", "constant_pad_nd", "full", "index_fill", "index_put", "masked_fill", "pad", "scatter", "where"}
    | {"tril", "triu"}
)


class Search:
    """Tells whether a tensor, or any that it was made from, passes a test."""

    def __init__(self, test: Callable[[Step, Tensor], bool]) -> None:
        self._test = test
        self._answers: dict[Tensor, bool] = {}

    def __call__(self, steps: Sequence[Step], x: Tensor) -> bool:
        answers = self._answers
        path: dict[Tensor | None, list[Tensor]] = {None: [x]}  # with the sources that each has left to try
        while path:
            if not (left := next(reversed(path.values()))):
                if done := path.popitem()[0]:
                    answers[done] = False
            elif (each := left.pop()) not in path and answers.get(each) is not False:
                if each in answers or self._test(steps[each.step], each):
                    answers.update(dict.fromkeys(filter(None, [*path, each]), True))
                    return True
                path[each] = recipes.sources(steps[each.step], each)
        return False


class Formulas:
    """The elements that have been read. Their variables mean nothing to other formulas."""

    def __init__(self) -> None:
        self.variables = Variables()
        self.elements: dict[tuple[Tensor, Index], Number] = {}
        self.positions: dict[tuple[int, Size], Size] = {}  # that stand for a whole dimension, by its place and size


class Notes:
    def __init__(self) -> None:
        self.has_data, self.has_tokens = Search(recipes.is_data), Search(recipes.is_token)
        self.is_masked = Search(_masks)
        self.of_indices = Formulas()
        self.patterns: dict[Tensor, tuple[Index, Size] | None] = {}  # of joined tensors: positions, and their formula
        self.undecided: tuple[Tensor, int] | None = None  # the last test that failed, with the count of facts then
        self.checked: defaultdict[Hashable, set[Tensor]] = defaultdict(set)  # indices, by what was asked of them
        self._looked_at: set[Tensor] = set()
        self._count = 0  # of the steps that were searched for reads
        self._last: Step | None = None  # of them

    def looked_at(self, steps: Sequence[Step]) -> set[Tensor]:
        """The tensors whose values the program has read, and all that those were made from."""
        if self._count and (self._count > len(steps) or steps[self._count - 1] is not self._last):  # it was rewound
            self._looked_at, self._count = set(), 0
        read = [x for step in steps[self._count :] if step.op in _READS_VALUE for x in step.operands]
        self._count, self._last = len(steps), steps[-1]
        return recipes.lineage(steps, read, self._looked_at)


_NOTES: WeakKeyDictionary[Run, Notes] = WeakKeyDictionary()


def notes_of(run: Run) -> Notes:
    """A concrete run forgets its steps, so nothing may hold its tensors."""
    return Notes() if run.is_concrete else _NOTES.get(run) or _NOTES.setdefault(run, Notes())


def _masks(step: Step, x: Tensor) -> bool:
    """Whether it may rule some places out."""
    if x.storage.is_callers and x.stated is None:
        return False
    return bool(x.version or recipes.family(step.op) in _MASKING or _has_infinity(x.stated))


def _has_infinity(real: object) -> bool:
    """Or a number so large that it serves as one."""
    if type(real) is not torch.Tensor or not real.is_floating_point():
        return False
    with compat.without_torch_function(), compat.plain_kernels():
        return bool((real.float().abs() >= 1e4).any())
