"""Traces the definition of an op that a run answered whole, to see the ops that eager would call."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from typing import Any

import torch

from meta_kernels.compat import costs, dispatcher, graphs
from meta_kernels.compat import tensors as compat
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import PinRefused, Scope
from meta_kernels.core.spec import TensorSpec, with_grad
from meta_kernels.core.target import Target, restored
from meta_kernels.costs.opening import Opened
from meta_kernels.device.composites.kernels import KERNELS
from meta_kernels.device.levels import intercept
from meta_kernels.device.session import Session
from meta_kernels.tensors.mode import from_specs
from meta_kernels.tensors.trees import map_tree, tensors_in
from symbolic import TooComplex, Undecided


def open_call(
    scope: Scope, target: Target, operator: Operator, definition: Callable[..., Any], args: Any, kwargs: Any
) -> Opened | None:
    """None if the definition pins a size, reads values, or cannot run on specs."""
    session = Session(scope, open_call, is_silent=True)
    run = session.log.run

    def given(value: Any) -> Any:
        return session.wrap_input(with_grad(value, False)) if type(value) is TensorSpec else from_specs(value)

    def call() -> Opened:
        values, named = map_tree(given, (args, kwargs))
        operands, result = [x.record for x in tensors_in([values, list(named.values())])], None
        with compat.without_torch_function(), costs.without_autocast():
            if kernel := KERNELS.get(operator.op.name()):
                result = kernel(session.mode, *dispatcher.with_defaults(operator.op, values, named))
            if result is None:
                result = definition(*values, **named)
        run.has_ended = True
        return Opened(run, operands, [session.to_spec_tensor(x).record for x in tensors_in(result)])

    def isolated() -> Opened:
        with scope, restored(target), torch.inference_mode(False), torch.no_grad(), graphs.without_modes():
            return intercept(session, call)

    try:
        return Context().run(isolated)
    except (PinRefused, Undecided, TooComplex, RuntimeError, IndexError):
        return None
