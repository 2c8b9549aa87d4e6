"""The places where torch's tracing is patched to ask the rules."""

from __future__ import annotations

import contextlib
from functools import cache, partial, wraps
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from meta_kernels.compat import fake as compat
from meta_kernels.compat.meta_kernels import MetaKernels
from meta_kernels.compat.ops import DispatchKey, run_kernel, schema_of
from meta_kernels.compat.patching import Change, Patch, Rollback, SharedChanges
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.fake import meta
from meta_kernels.fake.answers import DECLINED, answer_directly, answer_in_mode, tallies
from meta_kernels.fake.formulas import formulas_of
from meta_kernels.fake.traits import OpTraits, traits_of
from meta_kernels.tensors.trees import flat

_AUTOGRAD_KEYS = (DispatchKey.AutogradCPU, DispatchKey.AutogradCUDA, DispatchKey.AutogradMeta)
_DEVICE = torch.ops.prim.device.default


@cache
def _fake_tensor_changes() -> list[Change]:
    return [
        lambda rollback: rollback.add(compat.forget_handlers),
        Patch(compat.FakeTensorMode, "dispatch", _dispatch),
        # torch's cache would hand its answers in, and keep those that are built on ours.
        Patch(*compat.CACHED_DISPATCH, lambda _: compat.dispatch_uncached),
        Patch(*compat.GET_HANDLER, _get_dispatch),
        Patch(proxy_tensor, "fast_detach", _snapshot),
        Patch(FakeTensorProp, "call_function", _call_function),
        Patch(*compat.EVALUATE_STATICALLY, _evaluate_statically),
        lambda rollback: compat.forget_handlers(),
    ]


def _replace_meta_kernels(rollback: Rollback) -> None:
    rollback.add(meta_kernels.close)
    meta_kernels.open()


def separate_compile_caches(rollback: Rollback) -> None:
    """Keeps graphs that were compiled from torch's answers and from ours apart on disk. It is for one thread."""
    config: Any = torch.compiler.config
    rollback.add(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag = config.cache_key_tag.removesuffix("+meta_kernels") + "+meta_kernels"


def _dispatch(theirs: Any) -> Any:
    @compat.unseen_by_dynamo
    def dispatch(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _DEVICE:
            return compat.META if args[0].fake_mode.in_kernel_invocation else args[0].fake_device
        traits = traits_of(func)
        if traits and (result := answer_in_mode(mode, traits, args, kwargs or {})) is not DECLINED:
            return result
        _count_passed_on(func)
        compat.note_float_operands(flat([args, *(kwargs or {}).values()]))
        return theirs(mode, func, types, args, kwargs)

    return dispatch


def _evaluate_statically(theirs: Any) -> Any:
    """Our answers fold nested quotients and torch's arithmetic does not, so it would guard that the two agree."""

    @wraps(theirs)
    def evaluate(env: Any, question: Any, **options: Any) -> Any:
        verdict = theirs(env, question, **options)
        if verdict is None and getattr(question, "rel_op", None) in ("==", "!=") and not any(options.values()):
            return question.func(0, 0) if formulas_of(env).are_one_size(env, *question.args) else None
        return verdict

    return evaluate


def _count_passed_on(op: Any) -> None:
    for _, passed_on in tallies:
        passed_on[str(op).removesuffix(".default")] += 1


def _snapshot(theirs: Any) -> Any:
    def snapshot(mode: Any, tensor: Any, include_real: bool = False) -> Any:
        is_plain = type(tensor) is compat.FakeTensor and tensor.layout is torch.strided and not tensor.is_nested
        return (compat.snapshot if is_plain else theirs)(mode, tensor, include_real)

    return snapshot


def _call_function(theirs: Any) -> Any:
    def call_function(interpreter: Any, target: Any, args: Any, kwargs: Any) -> Any:
        traits = traits_of(target) if type(target) is compat.OpOverload else None
        if traits and traits.is_composite and not compat.has_function_mode():
            return _composite(traits, partial(_with_arguments, theirs, interpreter, target), *args, **kwargs)
        return theirs(interpreter, target, args, kwargs)

    return call_function


def _with_arguments(theirs: Any, interpreter: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    return theirs(interpreter, target, args, kwargs)


def _get_dispatch(theirs: Any) -> Any:
    """Under the Python dispatcher, torch's decompositions stand in front of composites and meta kernels."""

    def get_dispatch(op: Any, key: Any) -> Any:
        handler = theirs(op, key)
        if key == DispatchKey.Meta and callable(handler):
            handler = compat.remember_handler(op, key, partial(_python_meta_kernel, op, handler))
        elif key in _AUTOGRAD_KEYS and op.namespace == "aten" and (traits := traits_of(op)):
            returns_tensors = all("Tensor" in str(result.type) for result in schema_of(op).returns)
            if callable(handler) or (traits.is_composite and returns_tensors):
                kernel = handler if callable(handler) else partial(run_kernel, op, handler)
                handler = compat.remember_handler(op, key, partial(_composite, traits, kernel))
        return handler

    return get_dispatch


@compat.unseen_by_dynamo
def _composite(traits: OpTraits, theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A composite's own rule, if nobody needs its steps: those differ from eager's for a FakeTensor."""
    mode = compat.lone_fake_mode()
    if mode is not None and (result := answer_directly(mode, traits, args, kwargs)) is not DECLINED:
        return result
    return theirs(*args, **kwargs)


@compat.unseen_by_dynamo
def _python_meta_kernel(op: Any, theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _meta_kernel(op, theirs, args, kwargs) if plain_meta_tensors.users else theirs(*args, **kwargs)


def _meta_kernel(op: Any, theirs: Any, args: Any, kwargs: Any) -> Any:
    if not meta.is_plain(args, kwargs):
        return theirs(*args, **kwargs)
    traits = traits_of(op)
    if traits and not (traits.is_view or traits.is_inplace_view or traits.is_composite):
        with contextlib.suppress(UnsupportedOp):
            result = meta.answer_on_meta(traits, args, kwargs)
            for answered, _ in tallies:
                answered[traits.name] += 1
            return result
        _count_passed_on(op)
    return theirs(*args, **kwargs)


meta_kernels = MetaKernels(_meta_kernel)
fake_tensors = SharedChanges(_fake_tensor_changes)
plain_meta_tensors = SharedChanges(lambda: [_replace_meta_kernels])
