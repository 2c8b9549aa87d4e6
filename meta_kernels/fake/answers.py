"""Answers a call on FakeTensors from the rules. This is the hot path of `enabled` and `annotate`."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch

from meta_kernels.core import registry
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.scope import MEMO_SIZE
from meta_kernels.fake import constants, private
from meta_kernels.fake.calls import Call, ForeignTensor
from meta_kernels.fake.coverage import Coverage
from meta_kernels.fake.formulas import forget_recipes, formulas_of
from meta_kernels.fake.planning import Planner
from meta_kernels.fake.recipes import Recipe, View, tensors_in
from meta_kernels.fake.scope import commit
from meta_kernels.report.trees import leaves, map_tree

DECLINED: Any = object()
tallies: list[tuple[Counter[str], Counter[str]]] = []  # answered and passed on, for each open context

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_static: dict[Any, Recipe | None] = {}  # calls without symbols need no env
registry.on_change += [_static.clear, forget_recipes]


def answer_in_mode(mode: Any, covered: Coverage, args: Any, kwargs: Any) -> Any:
    """For a call that the dispatcher has brought down to the mode."""
    with private.without_torch_function():
        try:
            call = Call(mode, covered.op, args, kwargs)
        except ForeignTensor:
            return _answer_with_real_inputs(mode, covered, args, kwargs)
        except UnsupportedOp:
            return DECLINED
        recipe = _recipe(covered, call)
        if recipe is None:
            return DECLINED
        result = _build(covered, call, recipe)
        for tensor in call.tensors:
            if tensor.constant is not None:
                break
        else:
            if call.tensors:
                return result
        constants.carry(covered, call, recipe, result)
        return result


def answer_directly(mode: Any, covered: Coverage, args: Any, kwargs: Any, *, has_history: bool = True) -> Any:
    """For a call that has not been through the dispatcher, if the keys above the mode have nothing to add.

    Without `has_history` the results need neither a place in autograd's graph nor a view's link to its base.
    """
    with private.without_torch_function():
        try:
            call = Call(mode, covered.op, args, kwargs)
        except UnsupportedOp:
            return DECLINED
        needs_graph, has_constant = has_history and torch.is_grad_enabled(), False
        for tensor in call.tensors:
            if (needs_graph and tensor.requires_grad) or tensor.is_conj() or tensor.is_neg():
                return DECLINED
            has_constant |= tensor.constant is not None
        if not (args and call.tensors) or (has_constant and (covered.writes or constants.is_computable(covered, call))):
            return DECLINED
        recipe = _recipe(covered, call)
        if recipe is None:
            return DECLINED
        if has_history and type(recipe.result) is View:
            return _VIEW(args[0], recipe.build(call).shape) if covered.is_reshape else DECLINED
        result = _build(covered, call, recipe)
        if covered.writes:
            signature = covered.operator.signature
            written = tensors_in([call.argument(at, signature.names[at]) for at in signature.written])
            torch.autograd.graph.increment_version([tensor for tensor in written if not tensor.is_inference()])
        return result


_VIEW = torch.ops.aten.view.default


def _recipe(covered: Coverage, call: Call) -> Recipe | None:
    env = call.mode.shape_env
    if private.is_audited(call.mode) or (covered.picks_kernel and not private.has_default_kernel_choice()):
        return None
    memo = formulas_of(env).recipes if call.numbers else _static
    recipe: Recipe | None = memo.get(call.key, DECLINED)
    if recipe is DECLINED:
        planner = Planner(covered, call, formulas_of(env))
        recipe = planner.plan()
        if planner.is_reusable:
            if len(memo) >= MEMO_SIZE:
                memo.clear()
            memo[call.key] = recipe
    if recipe and recipe.claims:
        commit(env, recipe.claims)
        if private.is_recording(env):  # or else the next such call must make them again
            recipe.claims = []
    return recipe


def _build(covered: Coverage, call: Call, recipe: Recipe) -> Any:
    for answered, _ in tallies:
        answered[covered.name] += 1
    return recipe.build(call)


def _answer_with_real_inputs(mode: Any, covered: Coverage, args: Any, kwargs: Any) -> Any:
    foreign = [x for x in leaves((args, dict(kwargs))) if isinstance(x, torch.Tensor) and not mode.is_our_fake(x)]
    if not foreign or covered.is_inplace_view or any(type(x) not in _PLAIN_TENSORS for x in foreign):
        return DECLINED
    if not all(private.is_dense(private.dispatch_keys(x)) for x in foreign) or private.is_audited(mode):
        return DECLINED
    converter = mode.fake_tensor_converter
    if covered.is_lift:
        is_constant = mode.may_turn_const(args[0])
        with private.without_dispatch_modes():  # a copy, as the program may write to it
            value = args[0].clone() if is_constant else args[0]
        for answered, _ in tallies:
            answered[covered.name] += 1
        return converter.from_real_tensor(mode, value, make_constant=is_constant)
    if not private.accepts_real_inputs(mode):
        return DECLINED
    is_all_real = not any(map(mode.is_our_fake, leaves((args, dict(kwargs)))))
    if is_all_real and not covered.writes and all(map(mode.may_turn_const, foreign)):
        return DECLINED  # torch does arithmetic on these for real, and keeps the value
    args, kwargs = map_tree(
        lambda x: converter.from_real_tensor(mode, x) if type(x) in _PLAIN_TENSORS else x, (args, dict(kwargs))
    )
    return answer_in_mode(mode, covered, args, kwargs)
