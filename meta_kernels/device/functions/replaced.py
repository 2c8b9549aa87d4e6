"""torch's Python functions hand themselves to the mode by their global names, which the program may have replaced."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType
from typing import Any

import torch

NATIVE = frozenset({BuiltinFunctionType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType})
_NAMESPACE = vars(torch.nn.functional)
_BY_CODE = {id(each.__code__): each for each in _NAMESPACE.values() if type(each) is FunctionType}
_HANDING = torch.overrides.handle_torch_function.__code__


def unreplaced(func: Any) -> Any:
    """Call it from `__torch_function__`. A wrapper of the program's has run already, and must not run twice."""
    if _BY_CODE.get(id(getattr(func, "__code__", None))) is func:
        return func
    frame = sys._getframe(1).f_back
    if frame is None or frame.f_code is not _HANDING or frame.f_back is None:
        return func
    code = frame.f_back.f_code
    return _BY_CODE.get(id(code), func) if _NAMESPACE.get(code.co_name) is func else func
