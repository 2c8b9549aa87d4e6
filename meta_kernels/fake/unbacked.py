"""Sizes that values decide, as the ShapeEnv's unbacked symbols."""

from __future__ import annotations

import math
from typing import Any

import torch

from meta_kernels.compat import fake as compat
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec
from meta_kernels.fake.calls import FakeCall
from meta_kernels.fake.scope import EnvScope
from meta_kernels.fake.traits import OpTraits
from meta_kernels.tensors.trees import leaves
from symbolic import Cond, Expr
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE

_MEMOS = {
    "aten.nonzero": "nonzero_memo",
    "aten._unique2": "unique_memo",
    "aten.unique_consecutive": "unique_consecutive_memo",
}


def memos(traits: OpTraits, call: FakeCall) -> list[tuple[Any, str]]:
    """Where torch keeps the counts that the rule will ask for, so that `x[mask]` and `y[mask]` have one size."""
    if not traits.may_make_sizes:
        return []
    if traits.name == "aten.index.Tensor":
        return [(compat.state_of(x), "nonzero_memo") for x in call.tensors[1:] if x.dtype in (torch.bool, torch.uint8)]
    is_along_dim = traits.name == "aten.unique_consecutive" and call.argument(3, "dim") is not None
    if traits.name in _MEMOS and not is_along_dim:
        return [(call.states[0], _MEMOS[traits.name])]
    return []


def is_wrapped_by_values(traits: OpTraits, args: Any, scope: EnvScope) -> bool:
    """For an index of unknown sign torch makes new symbols, and Inductor's lowering expects to find them."""
    if traits.name not in ("aten.slice.Tensor", "aten.select.int"):
        return False
    signs = [scope.facts.reduce(index >= 0) for index in args[2:] if isinstance(index, Expr)]
    return any(sign is not TRUE and sign is not FALSE and scope.is_up_to_values(sign) for sign in signs)


def bind(traits: OpTraits, call: FakeCall, scope: EnvScope, answer: Any, kept: list[tuple[Any, str]]) -> None:
    """Gives the env a symbol for each new size in the answer. Raises `UnsupportedOp` if the call is torch's."""
    if not scope.value_reads:
        return
    specs = [leaf for leaf in leaves(answer) if isinstance(leaf, TensorSpec)]
    formulas = [n for x in specs for n in (*x.shape, *x.stride, x.storage_offset)] + list(leaves(answer))
    used = {symbol for n in formulas if isinstance(n, (Expr, Cond)) for symbol in n.symbols}
    new = sorted(used - scope.formulas.meanings.keys(), key=str)
    if not new:
        return
    env = call.mode.shape_env
    # Compiled code reads each symbol from a result's shape, and expects none from a workspace.
    is_readable = all(size in scope.made and any(size in x.shape for x in specs) for size in new)
    is_constant = all(state.constant is not None for state in call.states)
    if traits.is_custom:  # torch may have no answer of its own, and finds the symbols in more forms, such as `2 * n`
        if not (env and env.allow_dynamic_output_shape_ops):
            raise compat.refuse_dynamic_size(traits.op)
    elif not (traits.may_make_sizes and is_readable and env and env.allow_dynamic_output_shape_ops) or is_constant:
        raise UnsupportedOp("torch decides what becomes of this value")
    for size in new:
        high = bounds(size)[1]
        count = compat.new_unbacked_size(env, int(high) if high < math.inf else None)
        scope.formulas.meanings[size] = count.node.expr
        if scope.made.get(size, len(kept)) < len(kept):
            setattr(*kept[scope.made[size]], count)
