"""`register`: a custom op's rule as its fake kernel."""

from __future__ import annotations

from typing import Any

from meta_kernels.compat import fake as compat
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.registry import as_overload
from meta_kernels.fake import hooks
from meta_kernels.fake.calls import FakeCall
from meta_kernels.fake.formulas import formulas_of
from meta_kernels.fake.meta import answer_on_meta
from meta_kernels.fake.planning import Planner
from meta_kernels.fake.scope import commit
from meta_kernels.fake.traits import OpTraits, traits_of
from meta_kernels.tensors.trees import flat


def register(op: Any, /) -> None:
    """Makes a custom op's `@rule` its fake and meta kernel for good, in place of any `register_fake`.

    It then serves `opcheck`, export and every compiler, with no `enabled()`.
    """
    hooks.FAKE_TENSORS.require()
    op = as_overload(op)
    if op.namespace == "aten":
        raise ValueError(f"register takes a custom op, but {op} is torch's own; use fake.enabled() for those")
    if (traits := traits_of(op)) is None:
        raise ValueError(f"{op} has no rule of yours; give it one with @meta_kernels.rule first")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        mode = next(filter(None, map(compat.mode_of, flat([args, *kwargs.values()]))), None) or compat.current_mode()
        if mode is None:
            return answer_on_meta(traits, args, kwargs)
        with compat.without_torch_function():
            return with_rollback(lambda rollback: _answer(traits, FakeCall(mode, op, args, kwargs), rollback))

    compat.register_fake(op, kernel)


def _answer(traits: OpTraits, call: FakeCall, rollback: Rollback) -> Any:
    hooks.users_lines.use(rollback)
    env = call.mode.shape_env
    planner = Planner(traits, call, formulas_of(env))
    if (plan := planner.plan()) is None:
        raise UnsupportedOp(f"the rule of {traits.name} has no answer for this call. {planner.obstacle}".strip())
    commit(env, plan.claims)
    return plan.build(call)
