"""Which modules are worth recording. A wrong guess here costs only time."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Module

from meta_kernels.compat import sites
from meta_kernels.compat import tensors as compat
from meta_kernels.tensors.tensor import SpecTensor

if TYPE_CHECKING:
    from meta_kernels.device.replay.block import Block
    from meta_kernels.device.replay.footprint import Footprint

_TWINS = 3  # a module is worth recording if it has so many equals, or is called so often
_SPARED = 128  # and if that spares so many ops; autograd triples them
_REPLAYS_PER_RECORDING = 4
_PLAIN_LAYERS = "torch.nn.modules."


class Family:
    """Modules whose trees have the same classes, and parameters of the same shapes."""

    def __init__(self, kind: type, inner: list[Family], *, has_weights: bool) -> None:
        self.inner = inner
        self.has_weights: bool = has_weights or any(each.has_weights for each in inner)
        self.classes: int = hash((kind, *[each.classes for each in inner]))
        is_torchs = kind.__module__.startswith(_PLAIN_LAYERS)
        self.is_small = is_torchs and not inner
        self.size: int = sum([each.size for each in inner]) + (1 if is_torchs else 3)  # a guess at its ops
        self.members = 0  # but for those inside a family that is replayed
        self.is_repeated = False  # a member has been called often
        self.is_checkpointed = False  # its members are what `checkpoint` calls, and need not be modules
        self.credit = 3.0  # recordings that it may still make
        self.known: list[tuple[Footprint, list[tuple[Any, Block]]]] = []  # the latest first

    @property
    def has_twins(self) -> bool:
        spared = (self.members - 1) * self.size * (3 if torch.is_grad_enabled() else 1)
        return not self.is_small and self.members >= _TWINS and spared >= _SPARED

    @property
    def holds_twins(self) -> bool:
        """Those are recorded sooner, and are most of it."""
        return any(x.holds_twins or (x.has_twins and x.members >= _TWINS * self.members) for x in set(self.inner))

    def note_first_block(self) -> None:
        pending = self.inner[:]
        while pending:
            (inner := pending.pop()).members -= self.members
            pending += inner.inner

    def note_replay(self) -> None:
        self.credit += 1 / _REPLAYS_PER_RECORDING


class Families:
    def __init__(self) -> None:
        self._of: dict[int, Family] = {}  # by the module's id
        self._by_shapes: dict[Any, Family] = {}  # it holds no class, as one that is made for a module holds that
        self._calls: Counter[int] = Counter()

    def worth_trying(self, module: Module) -> Family | None:
        """Call it once for each call of the module."""
        if (family := self._of.get(id(module))) is None:
            with compat.without_torch_function():
                family = self._classify(module)
        if family.is_small:
            return None
        calls = self._calls[id(module)] = self._calls[id(module)] + 1
        if calls == _TWINS and not family.holds_twins:
            family.is_repeated, family.credit = True, max(family.credit, 0) + 2
        return family if family.known or (family.credit >= 1 and (family.is_repeated or family.has_twins)) else None

    def worth_trying_checkpoint(self, function: Any) -> Family | None:
        """The functions of one definition are a family, as are the modules of one class."""
        while type(function) is partial:
            function = function.func
        origin = id(getattr(function, "__code__", type(function)))
        if (family := self._by_shapes.get(origin)) is None:
            family = self._by_shapes[origin] = Family(type(function), [], has_weights=False)
            family.is_checkpointed, family.classes = True, origin
        family.members += 1
        return family if family.members >= _TWINS and (family.known or family.credit >= 1) else None

    def note_built(self, module: Module) -> None:
        """It may have the id of one that was freed."""
        self._of.pop(id(module), None)
        self._calls.pop(id(module), None)

    def _classify(self, module: Module) -> Family:
        self._of[id(module)] = _UNFINISHED  # a module may hold its parent
        parameters, _, children = sites.members_of(module)
        inner = [self._of.get(id(x)) or self._classify(x) for x in children.values() if x is not None]
        key = id(type(module)), *inner, *map(_shape_of, parameters.values())
        if (family := self._by_shapes.get(key)) is None:
            family = self._by_shapes[key] = Family(type(module), inner, has_weights=bool(parameters))
        self._of[id(module)] = family
        family.members += 1
        return family


def _shape_of(parameter: Any) -> Any:
    """To hash a `SymInt` would pin it."""
    if type(parameter) is SpecTensor:
        return parameter.spec.shape
    return parameter.shape if type(parameter) is torch.nn.Parameter else None


_UNFINISHED = Family(Module, [], has_weights=False)
