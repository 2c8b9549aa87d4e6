"""Ops such as `unsqueeze_`, on a tensor that is itself a view.

Autograd rebuilds a view of a tensor subclass by replaying the op that made it, and would miss the later change.
So the view becomes the one that the op's plain form gives.
"""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.views import is_writable_view
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.device.ops import hidden_views
from meta_kernels.tensors.tensor import SpecTensor

_NAMES = ("unsqueeze", "squeeze", "t", "transpose", "swapaxes", "swapdims", "as_strided")
_PLAIN_FORMS = {getattr(torch.Tensor, f"{name}_"): getattr(torch.Tensor, name) for name in _NAMES}


@handles(*_PLAIN_FORMS)
def _reshaped_in_place(mode: FunctionMode, func: Any, x: Any, *args: Any, **options: Any) -> Any:
    if type(x) is not SpecTensor or dispatcher.is_transforming() or not is_writable_view(x):
        return mode.call(func, (x, *args), options)
    view = mode.call(_PLAIN_FORMS[func], (x, *args), options)
    dispatcher.swap_contents(x, view)
    for name in ("spec", "record", "deferred_guards"):
        own = getattr(x, name)
        setattr(x, name, getattr(view, name))
        setattr(view, name, own)
    torch.autograd.graph.increment_version(x)
    return x


@handles(torch.Tensor.detach_, torch.detach_)
def _detached_in_place(mode: FunctionMode, func: Any, /, *args: Any, **options: Any) -> Any:
    if args and type(args[0]) is SpecTensor:
        hidden_views.check_detach(mode.session.log.run, args[0])
    return mode.call(func, args, options)


_SAFE_FORMS = {
    getattr(owner, f"unsafe_{name}"): getattr(owner, name)
    for owner in (torch, torch.Tensor)
    for name in ("split", "split_with_sizes", "chunk")
}


@handles(*_SAFE_FORMS)
def _unsafe_parts(mode: FunctionMode, func: Any, /, *args: Any, **options: Any) -> Any:
    """Autograd's key hides from autograd that the parts are views, and inference mode skips that key."""
    return mode.call(_SAFE_FORMS[func] if torch.is_inference_mode_enabled() else func, args, options)
