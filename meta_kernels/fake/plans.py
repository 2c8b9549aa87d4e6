"""How to build a call's results as FakeTensors, in a form that serves every later call with the same key."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from meta_kernels.compat import fake as compat
from meta_kernels.core.spec import TensorSpec
from meta_kernels.fake.calls import FakeCall
from meta_kernels.fake.scope import Claim


class Slot(NamedTuple):
    """A symbolic size, by its place in the plan's list of them."""

    place: int


class Layout(NamedTuple):
    spec: TensorSpec
    sizes: tuple[int | Slot, ...]  # the shape, the strides, the offset, and the bytes of a new storage

    def resolve(self, symbolic: list[Any]) -> tuple[Any, Any, Any, Any]:
        sizes: Any = self.sizes
        if symbolic:
            sizes = [n if type(n) is int else symbolic[n[0]] for n in sizes]
        rank = len(self.spec.shape)
        return sizes[:rank], sizes[rank:-2], sizes[-2], sizes[-1]


class New(NamedTuple):
    """A tensor with its own storage."""

    layout: Layout
    copies_storage: bool = False  # it is as large as the first tensor's

    def build(self, call: FakeCall, symbolic: list[Any]) -> Any:
        spec = self.layout.spec
        shape, stride, offset, nbytes = self.layout.resolve(symbolic)
        if self.copies_storage:
            nbytes = call.tensors[0].untyped_storage().nbytes()
        tensor = compat.new_tensor(call.mode, spec.device, spec.dtype, shape, stride, offset, nbytes)
        if spec.is_conj or spec.is_neg:
            compat.set_bits(tensor, spec.is_conj, spec.is_neg)
        return tensor


class View(NamedTuple):
    """A view of the call's first tensor."""

    layout: Layout
    changes_bits: bool

    def build(self, call: FakeCall, symbolic: list[Any]) -> Any:
        spec = self.layout.spec
        shape, stride, offset, _ = self.layout.resolve(symbolic)
        tensor = compat.new_view(call.tensors[0], spec.dtype, shape, stride, offset)
        if self.changes_bits:
            compat.set_bits(tensor, spec.is_conj, spec.is_neg)
        return tensor


class Argument(NamedTuple):
    """An argument that is returned, with the layout that it is given first, if any."""

    at: int
    name: str
    layout: Layout | None = None

    def build(self, call: FakeCall, symbolic: list[Any]) -> Any:
        tensor = call.argument(self.at, self.name)
        if self.layout:
            shape, stride, offset, _ = self.layout.resolve(symbolic)
            compat.restride(tensor, shape, stride, offset)
            compat.set_bits(tensor, self.layout.spec.is_conj, self.layout.spec.is_neg)
        return tensor


class Number(NamedTuple):
    value: Any

    def build(self, call: FakeCall, symbolic: list[Any]) -> Any:
        return symbolic[self.value.place] if type(self.value) is Slot else self.value


class Item:
    """The one value of the call's tensor."""

    def build(self, call: FakeCall, symbolic: list[Any]) -> Any:
        state = call.states[0]
        if state.constant is not None:
            with compat.without_dispatch_modes():
                return state.constant.reshape(-1)[0].item()
        value = state.item_memo
        if value is None:
            value = state.item_memo = compat.new_unbacked_value(call.mode, call.tensors[0].dtype)
        return value


class Several(NamedTuple):
    kind: type
    parts: list[Any]

    def build(self, call: FakeCall, symbolic: list[Any]) -> Any:
        return self.kind([part.build(call, symbolic) for part in self.parts])


@dataclass
class OutputPlan:
    result: Any = None
    # A place among the call's own symbolic numbers, or a formula and its hint. make_fx tells sizes apart by
    # identity: an argument's size keeps the proxy that it has, and any other must be a new object.
    sizes: list[int | tuple[Any, int | None]] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)  # those that the env has not recorded yet
    is_small: bool = True  # every result could hold a constant

    def build(self, call: FakeCall) -> Any:
        numbers, env = call.numbers, call.mode.shape_env
        symbolic = [numbers[n] if type(n) is int else compat.number(env, *n) for n in self.sizes]  # type: ignore[misc]
        return self.result.build(call, symbolic)
