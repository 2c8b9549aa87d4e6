"""One call's arguments: as a key for the memo, and as rules take them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from meta_kernels.compat import fake as compat
from meta_kernels.compat.fake import FakeTensor, SymNode, dispatch_keys, state_of
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.fake.formulas import Formulas
from symbolic.floats import OpaqueFloat

_SELF_EVIDENT = frozenset({int, type(None), str, torch.dtype, torch.memory_format, torch.layout})
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_dense_keys: set[int] = set()


class ForeignTensor(UnsupportedOp):
    """An argument is a tensor, but no FakeTensor of this mode."""


class FakeCall:
    """Raises `UnsupportedOp` for an argument that the rules cannot take."""

    __slots__ = ("args", "key", "kwargs", "mode", "numbers", "states", "tensors")

    def __init__(self, mode: Any, op: Any, args: Any, kwargs: Any) -> None:
        self.mode, self.args, self.kwargs = mode, args, kwargs
        self.tensors: list[Any] = []
        self.states: list[Any] = []  # what `state_of` gives for each
        self.numbers: list[Any] = []  # the symbolic ones, in sizes too
        key: list[Any] = [id(op)]
        self._read(args, key)
        if kwargs:
            key += (FakeCall, *kwargs)
            self._read(kwargs.values(), key)
        self.key = tuple(key)

    def _read(self, values: Iterable[Any], key: list[Any]) -> None:
        for value in values:
            kind = type(value)
            if kind in _SELF_EVIDENT:
                key.append(value)
            elif (state := value if kind is FakeTensor else state_of(value)) is not None:
                if state.fake_mode is not self.mode:
                    raise ForeignTensor
                keys = dispatch_keys(value).raw_repr()  # these tell the layout, and the conjugate and negative bits
                if keys not in _dense_keys or state.dispatch_keys is not None:
                    _require_dense(value, keys)
                self.tensors.append(value)
                self.states.append(state)
                sizes = (*value.shape, *value.stride(), value.storage_offset())
                if compat.has_symbolic_sizes(value):
                    sizes = tuple([n if type(n) is int else self._symbolic(n) for n in sizes])
                key.append((sizes, value.dtype, state.fake_device, keys, value.requires_grad))
            elif isinstance(value, (list, tuple)):
                key.append(list)
                self._read(value, key)
                key.append(tuple)
            elif isinstance(value, (int, float, complex)):
                key.append((kind, value))  # 1, 1.0 and True are equal keys
            elif kind in _SYMBOLIC:
                if kind is torch.SymFloat:
                    compat.note_float_operands([value])
                key.append((kind, self._symbolic(value)))
            elif kind is torch.device:
                key.append(_with_index(value))
            elif isinstance(value, torch.Generator):
                key.append((torch.Generator, value.device))
            elif isinstance(value, torch.Tensor):
                raise ForeignTensor
            else:
                raise UnsupportedOp(f"an argument is a {kind.__name__}")

    def _symbolic(self, number: Any) -> Any:
        node = number.node
        if type(node) is not SymNode or node.shape_env is not self.mode.shape_env or node.shape_env is None:
            raise UnsupportedOp("a size is nested, or from another ShapeEnv")
        self.numbers.append(number)
        return compat.stated_expression(node)

    def argument(self, at: int, name: str) -> Any:
        return self.args[at] if at < len(self.args) else self.kwargs.get(name)

    def symbols(self) -> frozenset[Any]:
        return frozenset().union(*[getattr(number.node.expr, "free_symbols", ()) for number in self.numbers])

    def for_rules(self, value: Any, formulas: Formulas) -> Any:
        kind, env = type(value), self.mode.shape_env
        if isinstance(value, torch.Tensor):
            return formulas.spec(env, value)
        if isinstance(value, (list, tuple)):
            return tuple([self.for_rules(item, formulas) for item in value])
        if kind is torch.SymInt:
            return formulas.size(env, value)
        if kind is torch.SymBool:
            return formulas.condition(env, value.node.expr)
        if kind is torch.SymFloat:  # a rule that needs its value leaves the call to torch, and so adds no guard
            return OpaqueFloat(None, "a symbolic float")
        return _with_index(value) if kind is torch.device else value


def _require_dense(tensor: Any, keys: int) -> None:
    if not compat.is_dense(dispatch_keys(tensor)) or tensor.layout is not torch.strided:
        raise UnsupportedOp("a tensor is not dense")
    _dense_keys.add(keys)


def _with_index(device: torch.device) -> torch.device:
    if device.type == "cuda" and device.index is None and torch.cuda.is_initialized():
        return torch.device("cuda", torch.cuda.current_device())
    return device
