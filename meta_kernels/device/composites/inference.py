"""Opens the composites that autograd's key would have, where inference skips that key.

The dispatch mode could open them too. But there torch has switched off casts, and the tracking of views and versions.
"""

from __future__ import annotations

import threading
from collections.abc import Set
from functools import lru_cache, partial
from typing import Any

from meta_kernels.compat import dispatcher
from meta_kernels.compat.ops import COMPOSITE, all_names, find, has_kernel, libraries_stamp, run_composite, schema_of
from meta_kernels.compat.tensors import without_torch_function
from meta_kernels.core.operators import operator_for
from meta_kernels.device.threads import active
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import leaves, tensors_in

_NUMBERS = (int, float, complex, *SYMBOLIC_TYPES)
_registering = threading.Lock()
_registered: set[str] = set()


def register(intercepted: Set[str]) -> None:
    """Takes in the ops that were defined since the last call, less those that are `intercepted` already."""
    with _registering:
        _register(frozenset(intercepted), libraries_stamp())


@lru_cache(1)
def _register(intercepted: frozenset[str], stamp: Any) -> None:
    for name in set(all_names()) - intercepted - _registered:
        if has_kernel(name, COMPOSITE) and _returns_tensors(op := find(name)):
            _registered.add(name)
            dispatcher.intercept_in_inference(op, partial(_open, name))


def _returns_tensors(op: Any) -> bool:
    return op is not None and any("Tensor" in str(result.type) for result in schema_of(op).returns)


def _open(name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    op, session = find(name), active()  # a library may have defined the name anew
    if session is not None and dispatcher.goes_to_modes(keys) and not dispatcher.has_mode_above(session.mode):
        is_opened = operator_for(op).needs_opening
        if is_opened and all(type(x) is SpecTensor for x in tensors_in(leaves((args, kwargs)))):
            return run_composite(op, args, kwargs)
    if any(at < len(args) and isinstance(args[at], _NUMBERS) for at in operator_for(op).signature.tensors):
        with dispatcher.without_inference_key(), without_torch_function():  # only a fresh call wraps a number again
            return op(*args, **kwargs)
    return dispatcher.pass_on_in_inference(op, keys, args, kwargs)
