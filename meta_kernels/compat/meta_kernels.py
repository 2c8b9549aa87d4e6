"""Puts a Python function in front of the dispatcher's meta kernels, through torch's private registration API."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from meta_kernels.compat.fake import unseen_by_dynamo
from meta_kernels.compat.ops import find

_C: Any = torch._C
_Key = _C.DispatchKey
_SERVING_META = (_Key.Meta, _Key.CompositeExplicitAutogradNonFunctional, _Key.CompositeExplicitAutograd)
# Their meta kernels are eager's own code, and every other kernel is built on them.
_BASIC = frozenset({"empty", "empty_strided", "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "lift"})


class MetaKernels:
    """`kernel(op, theirs, args, kwargs)` answers for each ATen op, and may call `theirs`, the kernel that it hides.

    Registering them all takes longer than a pass over a small graph. So in a program that comes back for them they
    stay after `close`, and each then removes itself on its first call, which torch's kernel answers.
    """

    def __init__(self, kernel: Callable[[Any, Callable[..., Any], Any, Any], Any]) -> None:
        self._kernel = kernel
        self._libraries: dict[str, Any] = {}
        self._removed: set[str] | None = None
        self._retired: dict[str, Any] = {}
        self._called: set[str] = set()
        self._is_open = False
        self._openings = 0

    def open(self) -> None:
        self._is_open = True
        self._openings += 1
        for name in _names() if self._removed is None else list(self._removed):
            self._register(name)
        self._removed = set()

    def close(self) -> None:
        self._is_open = False
        if self._openings == 1:
            self.remove_all()

    def remove_all(self) -> None:
        while self._libraries:
            self._remove(*self._libraries.popitem())
        self._removed = None

    def _remove(self, name: str, library: Any) -> None:
        library.reset()
        if name in self._called:  # the Python dispatcher remembers that the op had a meta kernel
            _op(name)._dispatch_cache.pop(_Key.Meta, None)

    def _register(self, name: str) -> None:
        library = self._libraries[name] = _C._dispatch_library("IMPL", "aten", "Meta")
        # torch also files a Python kernel under the key given here, and never puts back the one that it replaced.
        library.impl(name, _Key.Undefined, partial(self._call, name), False)

    @unseen_by_dynamo
    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._called.add(name)
        theirs = partial(self._call_theirs, name)
        return self._kernel(_op(name), theirs, args, kwargs) if self._is_open else theirs(*args, **kwargs)

    def _call_theirs(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        op = _op(name)
        if (library := self._libraries.pop(name, None)) is not None:
            ours = _C._dispatch_get_computed_kernel_for_dispatch_key(name, _Key.Meta)
            self._retired[name] = ours  # it is still running, and must outlive its registration
            self._remove(name, library)
        try:
            for key in _SERVING_META:
                if _C._dispatch_has_kernel_for_dispatch_key(name, key):
                    return op._op_dk(key, *args, **kwargs)
            with _C._DisablePythonDispatcher():
                return op(*args, **kwargs)  # for torch's own error
        finally:
            if library is not None and self._is_open:
                self._register(name)
            elif library is not None and self._removed is not None:
                self._removed.add(name)


_op = cache(find)


@cache
def _names() -> list[str]:
    return [name for name in _C._dispatch_get_all_op_names() if name.startswith("aten::") and _computes(name)]


def _computes(name: str) -> bool:
    """False for composites, and for ops that only make or change views."""
    packet, _, overload = name.removeprefix("aten::").partition(".")
    if packet in _BASIC or _C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"):
        return False
    if packet.endswith("_") and not packet.endswith("__") and torch.Tag.inplace_view in _op(name).tags:
        return False
    arguments = _C._get_schema(f"aten::{packet}", overload).arguments
    return not any(argument.alias_info and not argument.alias_info.is_write for argument in arguments)
