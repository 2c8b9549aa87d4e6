"""`isinstance` is a global, so in chosen modules it can answer for a symbolic number as for a plain one."""

from __future__ import annotations

import builtins
import traceback
from types import FrameType
from typing import Any

import torch

from meta_kernels.compat.patching import Rollback
from meta_kernels.device.state.frames import is_users
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, SizeNode

_SEQUENCES = (tuple, list, torch.Size)


class TypeChecks:
    def __init__(self) -> None:
        self.namespaces: dict[int, dict[str, Any]] = {}  # the modules' globals, by id

    def learn_from(self, error: BaseException) -> bool:
        """Whether a check such as `if not isinstance(n, int): raise` may have raised it, in a module that is new."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        *_, frame = [frame for frame in frames if frame.f_globals is not vars(torch)]  # past `torch._check`
        code, namespace = frame.f_code, frame.f_globals
        if "isinstance" not in code.co_names or "isinstance" in namespace or id(namespace) in self.namespaces:
            return False
        if is_users(code.co_filename) or _is_torchs_check_of_symbol(frame):
            self.namespaces[id(namespace)] = namespace
        return id(namespace) in self.namespaces

    def apply(self, rollback: Rollback) -> None:
        for namespace in self.namespaces.values():
            if "isinstance" not in namespace:
                rollback.add(namespace.pop, "isinstance", None)
                namespace["isinstance"] = _isinstance


def _is_torchs_check_of_symbol(frame: FrameType) -> bool:
    """torch's code for symbols has to tell them from ints. The rest may just not expect one."""
    module = str(frame.f_globals.get("__name__"))
    if not module.startswith("torch.") or module.startswith("torch.fx."):
        return False
    held = [x for value in frame.f_locals.values() for x in (value if type(value) in _SEQUENCES else (value,))]
    return any(map(_is_symbol, held))


def _is_symbol(value: Any) -> bool:
    return type(value) in SYMBOLIC_TYPES and builtins.isinstance(value.node, SizeNode)


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if _is_symbol(value):
        value = {torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(value), False)
    return builtins.isinstance(value, kinds)
