"""Puts a Python function in front of the dispatcher's meta or fake kernels, through a private registration API."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch

from meta_kernels.compat.fake import unseen_by_dynamo
from meta_kernels.compat.ops import find
from meta_kernels.compat.patching import Rollback, with_rollback

_C: Any = torch._C
_Key = _C.DispatchKey
_SERVING_META = (_Key.Meta, _Key.CompositeExplicitAutogradNonFunctional, _Key.CompositeExplicitAutograd)
# Their meta kernels are eager's own code, and every other kernel is built on them.
_BASIC = frozenset({"empty", "empty_strided", "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "lift"})


class Kernels:
    """`kernel(op, theirs, args, kwargs)` answers for the named ops, and may call `theirs`, the kernel that it hides.

    Registering them all takes longer than a pass over a small graph. So in a program that comes back for them ATen's
    stay after `close`, and each then removes itself on its first call, which torch's kernel answers.
    """

    def __init__(
        self, key: str, kernel: Callable[[Any, Any, Any, Any], Any], names: Callable[[], Iterable[str]]
    ) -> None:
        self._key, self._kernel, self._names = key, kernel, names
        self._libraries: dict[str, Any] = {}
        self._retired: dict[str, Any] = {}
        self._called: set[str] = set()
        self._is_open = False
        self._openings = 0

    def open(self) -> None:
        if not self._is_open:
            self._is_open = True
            self._openings += 1
            self.register_missing()

    def register_missing(self) -> None:
        for name in self._names() if self._is_open else ():
            self._register(name)

    def close(self) -> None:
        self._is_open = False
        for name in [name for name in self._libraries if self._openings == 1 or not name.startswith("aten::")]:
            self._remove(name)

    def without(self, name: str, work: Callable[[], Any]) -> Any:
        """Calls `work` while the op has torch's own kernel."""
        if name not in self._libraries:
            return work()
        # Our kernel may be running, and must outlive its registration.
        self._retired[name] = _C._dispatch_get_computed_kernel_for_dispatch_key(name, getattr(_Key, self._key))
        try:
            self._remove(name)
            return work()
        finally:
            if self._is_open:
                self._register(name)

    def _register(self, name: str) -> None:
        if name not in self._libraries:
            library = self._libraries[name] = _C._dispatch_library("IMPL", name.partition("::")[0], self._key)
            # torch also files a Python kernel under the key given here, and never puts back the one that it replaced.
            filed = _Key.Undefined if self._key == "Meta" else getattr(_Key, self._key)
            library.impl(name, filed, partial(self._call, name), False)

    def _remove(self, name: str) -> None:
        self._libraries.pop(name).reset()
        if name in self._called:  # the Python dispatcher remembers that the op had a kernel
            find(name)._dispatch_cache.pop(getattr(_Key, self._key), None)

    @unseen_by_dynamo
    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._called.add(name)
        theirs = partial(self._call_theirs, name)
        return self._kernel(find(name), theirs, args, kwargs) if self._is_open else theirs(*args, **kwargs)

    def _call_theirs(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.without(name, partial(_run_kernel, name, self._key, args, kwargs))


def _run_kernel(name: str, key: str, args: Any, kwargs: Any) -> Any:
    if key != "Meta":  # a fallback serves every op
        return find(name)._op_dk(getattr(_Key, key), *args, **kwargs)
    for serving in _SERVING_META:
        if _C._dispatch_has_kernel_for_dispatch_key(name, serving):
            return find(name)._op_dk(serving, *args, **kwargs)
    with _C._DisablePythonDispatcher():
        return find(name)(*args, **kwargs)  # for torch's own error


@cache
def computing_ops() -> list[str]:
    return [name for name in _C._dispatch_get_all_op_names() if name.startswith("aten::") and _computes(name)]


def _computes(name: str) -> bool:
    """False for composites, and for ops that only make or change views."""
    packet, _, overload = name.removeprefix("aten::").partition(".")
    if packet in _BASIC or _C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"):
        return False
    if packet.endswith("_") and not packet.endswith("__") and torch.Tag.inplace_view in find(name).tags:
        return False
    arguments = _C._get_schema(f"aten::{packet}", overload).arguments
    return not any(argument.alias_info and not argument.alias_info.is_write for argument in arguments)


def self_test(key: str, x: torch.Tensor) -> bool:
    """Whether a kernel sees a call on `x`, and can hand it on."""
    name, seen = "aten::sinc", []

    def kernel(op: Any, theirs: Any, args: Any, kwargs: Any) -> Any:
        seen.append(op)
        return theirs(*args, **kwargs)

    def run(rollback: Rollback) -> bool:
        rollback.add(kernels.close)
        kernels.open()
        return bool(find(name)(x).shape == x.shape)

    kernels = Kernels(key, kernel, lambda: [name])
    return with_rollback(run) and seen == [find(name)]
