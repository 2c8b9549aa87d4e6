"""Higher-order ops, such as `torch.cond`, on the tensors of a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from meta_kernels.compat import dispatcher, kernels, pytree
from meta_kernels.compat.ops import HigherOrderOperator
from meta_kernels.device.composites import shape_only_autograd
from meta_kernels.device.functions import flex_attention, triton
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.device.session import Session
from meta_kernels.program import contents
from meta_kernels.program.higher_order import CONTROL_FLOW, handler_for
from meta_kernels.tensors.mode import from_specs
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.trees import tensors_in
from symbolic import Size

KERNELS: dict[str, Callable[..., Any]] = {
    kernels.FLEX_ATTENTION: flex_attention.forward,
    kernels.FLEX_ATTENTION_BACKWARD: flex_attention.backward,
    kernels.TRITON_LAUNCH: triton.launch,
    kernels.TRITON_LAUNCH_ON_COPIES: triton.launch_on_copies,
}


@handles(HigherOrderOperator)
def _call(mode: FunctionMode, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    with mode:  # torch turns a mode off while it handles a call
        if op.name() in dispatcher.PLAIN_CALLS:
            return dispatcher.PLAIN_CALLS[op.name()](op, args, kwargs)
        if op.name() in KERNELS:
            return KERNELS[op.name()](mode.session, *args, **kwargs)
        front = _OnTensors(mode.session)
        results = handler_for(op, CONTROL_FLOW)(front, *args, **kwargs)
        return front.structure.unflatten(results)


class _OnTensors:
    """The `FrontEnd` of a trace."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.structure: Any = None  # of the last body's results, which the op's own have too

    def specs(self, values: Sequence[Any]) -> list[Any]:
        for x in tensors_in(values):
            self._session.mode.commit_guards(x)
        plain = [dispatcher.unwrapped(x) if isinstance(x, torch.Tensor) else x for x in values]
        return self._session.mode.to_specs(plain, [])

    def is_constant(self, tensor: Any) -> bool:
        return contents.value_of(self._session.to_spec_tensor(tensor)) is not None

    def run(self, body: Any, own: Sequence[Any], passed: Sequence[Any]) -> Sequence[Any]:
        results, self.structure = pytree.tree_flatten(body(*own, *passed))
        return results

    def new(self, name: str, specs: Sequence[Any], sources: Sequence[Any]) -> Sequence[Any]:
        """Their gradients flow to each of `sources`."""
        inputs = list(map(self._session.to_spec_tensor, tensors_in(sources)))

        def make() -> tuple[Any, ...]:
            results = tuple(map(from_specs, specs))
            self._session.log.add_opaque(
                name, tuple(specs), list(map(dispatcher.unwrapped, inputs)), tensors_in(results)
            )
            return results

        return shape_only_autograd.differentiable(make, inputs)  # type: ignore[no-any-return]

    def first_row(self, x: Any) -> Any:
        row = x[0]
        if self.is_constant(dispatcher.unwrapped(row)):  # it stands for every row
            row = row.clone()
            dispatcher.unwrapped(row).record.storage.contents = None
        dispatcher.unwrapped(row).record.stated = ...
        return row

    def stack(self, length: Size, row: Any) -> Any:
        return row.expand(to_torch(length), *row.shape).clone(memory_format=torch.contiguous_format)
