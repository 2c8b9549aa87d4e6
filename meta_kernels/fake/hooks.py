"""The places where torch is patched. A new torch release is the work of this file, `kernels` and `private`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.fake import meta, private
from meta_kernels.fake.answers import DECLINED, answer_directly, answer_in_mode, tallies
from meta_kernels.fake.coverage import Coverage, coverage_of
from meta_kernels.fake.formulas import formulas_of
from meta_kernels.fake.kernels import MetaKernels

_Key: Any = torch._C.DispatchKey
_AUTOGRAD_KEYS = (_Key.AutogradCPU, _Key.AutogradCUDA, _Key.AutogradMeta)
_DEVICE = torch.ops.prim.device.default
_ABSENT = object()


class Shared:
    """A change to the whole process, which lasts while anyone uses it."""

    _lock = threading.RLock()

    def __init__(self, change: Callable[[], Iterator[None]]) -> None:
        self._change = contextlib.contextmanager(change)
        self._undo = contextlib.ExitStack()
        self.users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self.users:
                self._undo.enter_context(self._change())
            self.users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.users -= 1
            if not self.users:
                self._undo.close()


def _patch_fake_tensors() -> Iterator[None]:
    with (
        _patched(private.FakeTensorMode, "dispatch", _dispatch),
        # torch's cache would hand its answers in, and keep those that are built on ours.
        _patched(private.FakeTensorMode, "_cached_dispatch_impl", lambda _: _uncached),
        _patched(private.OpOverload, "_get_dispatch", _get_dispatch),
        _patched(proxy_tensor, "fast_detach", _snapshot),
        _patched(FakeTensorProp, "call_function", _call_function),
        _patched(ShapeEnv, "_maybe_evaluate_static", _evaluate_statically),
    ):
        _forget_handlers()
        try:
            yield
        finally:
            _forget_handlers()


def _replace_meta_kernels() -> Iterator[None]:
    try:
        meta_kernels.open()
        yield
    finally:
        meta_kernels.close()


def separate_compile_caches() -> Any:
    """Keeps graphs that were compiled from torch's answers and from ours apart on disk. It is for one thread."""
    config: Any = torch.compiler.config
    return config.patch(cache_key_tag=config.cache_key_tag.removesuffix("+meta_kernels") + "+meta_kernels")


@contextlib.contextmanager
def _patched(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, wrap(getattr(owner, name)))
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _dispatch(theirs: Any) -> Any:
    @private.unseen_by_dynamo
    def dispatch(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _DEVICE:
            return private.META if args[0].fake_mode.in_kernel_invocation else args[0].fake_device
        covered = coverage_of(func)
        if covered and (result := answer_in_mode(mode, covered, args, kwargs or {})) is not DECLINED:
            return result
        _count_passed_on(func)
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


def _uncached(mode: Any, *call: Any) -> Any:
    return mode._dispatch_impl(*call)


def _count_passed_on(op: Any) -> None:
    for _, passed_on in tallies:
        passed_on[str(op).removesuffix(".default")] += 1


def _snapshot(theirs: Any) -> Any:
    def snapshot(mode: Any, tensor: Any, include_real: bool = False) -> Any:
        is_plain = type(tensor) is private.FakeTensor and tensor.layout is torch.strided and not tensor.is_nested
        return (private.snapshot if is_plain else theirs)(mode, tensor, include_real)

    return snapshot


def _call_function(theirs: Any) -> Any:
    def call_function(interpreter: Any, target: Any, args: Any, kwargs: Any) -> Any:
        covered = coverage_of(target) if type(target) is private.OpOverload else None
        if covered and covered.is_composite and not torch._C._is_torch_function_mode_enabled():
            return _composite(covered, partial(_with_arguments, theirs, interpreter, target), *args, **kwargs)
        return theirs(interpreter, target, args, kwargs)

    return call_function


def _with_arguments(theirs: Any, interpreter: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    return theirs(interpreter, target, args, kwargs)


def _get_dispatch(theirs: Any) -> Any:
    """Under the Python dispatcher, torch's decompositions stand in front of composites and meta kernels."""

    def get_dispatch(op: Any, key: Any) -> Any:
        handler = theirs(op, key)
        if key == _Key.Meta and callable(handler):
            handler = op._dispatch_cache[key] = partial(_python_meta_kernel, op, handler)
        elif key in _AUTOGRAD_KEYS and op.namespace == "aten" and (covered := coverage_of(op)):
            returns_tensors = all("Tensor" in str(result.type) for result in op._schema.returns)
            if callable(handler) or (covered.is_composite and returns_tensors):
                kernel = handler if callable(handler) else partial(op._op_dk, handler)
                handler = op._dispatch_cache[key] = partial(_composite, covered, kernel)
        return handler

    return get_dispatch


def _forget_handlers() -> None:
    for op in torch._ops.get_cached_ops():
        op._dispatch_cache.clear()
    torch._ops.reset_cached_ops()


@private.unseen_by_dynamo
def _composite(covered: Coverage, theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A composite's own rule, if nobody needs its steps: those differ from eager's for a FakeTensor."""
    mode = private.lone_fake_mode()
    if mode is not None and (result := answer_directly(mode, covered, args, kwargs)) is not DECLINED:
        return result
    return theirs(*args, **kwargs)


@private.unseen_by_dynamo
def _python_meta_kernel(op: Any, theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _meta_kernel(op, theirs, args, kwargs) if plain_meta_tensors.users else theirs(*args, **kwargs)


def _meta_kernel(op: Any, theirs: Any, args: Any, kwargs: Any) -> Any:
    if not meta.is_plain(args, kwargs):
        return theirs(*args, **kwargs)
    covered = coverage_of(op)
    if covered and not (covered.is_view or covered.is_inplace_view or covered.is_composite):
        with contextlib.suppress(UnsupportedOp):
            result = meta.answer_on_meta(covered, args, kwargs)
            for answered, _ in tallies:
                answered[covered.name] += 1
            return result
        _count_passed_on(op)
    return theirs(*args, **kwargs)


meta_kernels = MetaKernels(_meta_kernel)
fake_tensors = Shared(_patch_fake_tensors)
plain_meta_tensors = Shared(_replace_meta_kernels)
