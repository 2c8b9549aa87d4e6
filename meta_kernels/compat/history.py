"""What autograd keeps for a real tensor: its hooks, its graph, and the version counter that it shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._functorch.utils import enable_single_level_autograd_function

from meta_kernels.compat.patching import Rollback, forget_lookups, namespace_of
from meta_kernels.compat.tensors import copy_metadata, template_of

_C: Any = torch._C


def hooks_of(tensor: torch.Tensor) -> tuple[Any, Any]:
    """The dicts of those that get its gradient, and of those that run once it is accumulated. Either may be None."""
    return tensor._backward_hooks, tensor._post_accumulate_grad_hooks


def accumulator_hooks(leaf: torch.Tensor) -> tuple[Any, Any]:
    """The dicts of the hooks before and after its `AccumulateGrad`, which exists only while something holds it."""
    if leaf._use_count() == 1 or leaf.is_inference():  # type: ignore[attr-defined]
        return None, None
    with temporarily_clear_interpreter_stack(), _C._InferenceMode(False), torch.enable_grad():
        with _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.AutogradFunctionality, False):
            view = leaf.view_as(leaf)
        node: Any = view.grad_fn.next_functions[0][0]  # type: ignore[union-attr]
    before, after = node.register_prehook(print), node.register_hook(print)  # only a handle leads to the dict
    before.remove()
    after.remove()
    return before.hooks_dict_ref(), after.hooks_dict_ref()


def nodes_behind(tensor: torch.Tensor) -> Iterator[Any]:
    pending, seen = [tensor.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            yield node
            pending += [earlier for earlier, _ in node.next_functions]


def show_leaves_as(shown: Callable[[Any], Any], rollback: Rollback) -> None:
    """Passes each `AccumulateGrad.variable` through the function. The class is written in C, and refuses `setattr`."""
    kind = _C._functions.AccumulateGrad
    namespace = namespace_of(kind)
    original = namespace["variable"]

    def put(descriptor: Any) -> None:
        namespace["variable"] = descriptor
        forget_lookups(kind)

    rollback.add(put, original)
    put(_shown_by(shown, original))


@cache
def _shown_by(shown: Callable[[Any], Any], original: Any) -> property:
    """It is never freed, since Python's cache of lookups only borrows it."""
    return property(lambda node: shown(original.__get__(node)))


def keeps_state(node: Any) -> bool:
    """Whether its backward needs what its forward saved."""
    return isinstance(node, torch.autograd.function.FunctionCtx) or any("_raw_saved" in name for name in dir(node))


def name_node(function: Any, name: str) -> None:
    function._backward_cls.__name__ = name


def apply_plainly(function: Any, *args: Any) -> Any:
    """`Function.apply`, recorded whatever the grad mode, and unseen by any transform."""
    with torch.enable_grad(), enable_single_level_autograd_function():
        return vars(_C._FunctionBase)["apply"].__get__(None, function)(*args)


def shared_storage(tensor: torch.Tensor) -> int | None:
    """Its storage's identity, if some other tensor is on it too."""
    identity: int = tensor.untyped_storage()._cdata
    return identity if _C._storage_Use_Count(identity) > 2 else None  # the other user is the storage's Python object


def is_freed(tensor: torch.Tensor) -> bool:
    """Whether its storage was resized to 0. That of torch's own alias of a spec tensor has the meta allocator."""
    storage = tensor.untyped_storage()
    return not storage.nbytes() and tensor.numel() > 0 and storage.new().device.type != "meta"


def share_a_version(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Only a write tells, so one is counted and taken back."""
    if a.is_inference() or b.is_inference() or a._version != b._version:
        return False
    with torch.autograd.grad_mode._unsafe_preserve_version_counter(a):
        torch.autograd.graph.increment_version(a)
        return a._version == b._version


def carry_version(real: torch.Tensor, new: torch.Tensor) -> None:
    """Caches compare a tensor's count of writes with one that they have kept."""
    if not (real.is_inference() or new.is_inference()) and real._version:
        _C._autograd._unsafe_set_version_counter((new,), (real._version,))


def version_counter(tensor: torch.Tensor) -> torch.Tensor:
    """A new one, for `with_version_counter`."""
    return template_of(tensor)


def with_version_counter(like: torch.Tensor, counter: torch.Tensor) -> Any:
    """A tensor of the same class and metadata, which counts its writes there."""
    with _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.ADInplaceOrView, False), torch.inference_mode(False):
        tensor = _C.TensorBase._make_subclass(type(like), counter)
    copy_metadata(tensor, like)
    return tensor
