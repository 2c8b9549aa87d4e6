"""What a CUDA build of torch says of its libraries, and its profilers."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.cuda.nccl

from meta_kernels.compat import cuda as compat
from meta_kernels.compat.patching import Change, Patch, Rollback
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.target import ambient_target
from meta_kernels.device.cuda.answers import answers, if_visible, nothing
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active, on_device
from meta_kernels.rules.attention.choice import Backend, can_use

_KERNELS: tuple[Backend, ...] = "flash", "efficient", "cudnn"


def patches() -> list[Patch]:
    cuda, cudnn, profiler = torch.backends.cuda, torch.backends.cudnn, torch.autograd.profiler
    return [
        Patch(cuda, "is_built", if_visible(lambda session: True)),
        Patch(cuda, "is_flash_attention_available", if_visible(lambda session: True)),
        *answers(cuda, {f"can_use_{name}_attention": partial(_can_use, name) for name in _KERNELS}),
        Patch(cudnn, "version", if_visible(lambda session: compat.CUDNN_VERSION)),
        *[Patch(*site, if_visible(lambda session: True)) for site in compat.cudnn_probes()],
        *[Patch(*site, lambda _, call=call: call, adds=True) for site, call in compat.missing_cudnn_switches()],  # type: ignore[misc]
        Patch(torch.cuda.nccl, "version", if_visible(lambda session: compat.NCCL_VERSION)),
        *answers(cuda.cuFFTPlanCache, {"clear": nothing}),
        Patch(cuda.cuFFTPlanCacheAttrContextProp, "__set__", on_device(nothing)),
        Patch(profiler.profile, "__init__", on_device(_profile_cpu)),
        *answers(profiler.emit_nvtx, {"__enter__": lambda session, context: context, "__exit__": nothing}),
    ]


def changes() -> list[Change]:
    return [_name_version] if vars(torch.version).get("cuda") is None else []


def _name_version(rollback: Rollback) -> None:
    """Libraries take a `torch.version.cuda` of None for no GPU. As a module's `__getattr__`, it differs by thread."""

    def read(name: str) -> str | None:
        if name != "cuda":
            raise AttributeError(f"module 'torch.version' has no attribute {name!r}")
        return compat.CUDA_VERSION if (session := active()) and session.driver.is_visible else None

    namespace = vars(torch.version)
    rollback.add(namespace.pop, "__getattr__", None)
    rollback.add(namespace.__setitem__, "cuda", None)
    namespace["__getattr__"] = read
    del namespace["cuda"]


def _can_use(kernel: Backend, session: Session, params: Any, debug: bool = False) -> bool:
    query, key, value = (session.to_spec_tensor(x).spec for x in (params.query, params.key, params.value))
    if not (query.is_cuda and query.ndim == key.ndim == value.ndim == 4 and query.dtype is key.dtype is value.dtype):
        return False
    if params.attn_mask is not None:
        if kernel == "flash":
            return False
        raise UnsupportedOp(f"the virtual GPU has no can_use_{kernel}_attention with a mask")
    needs_grad = torch.is_grad_enabled() and any(x.requires_grad for x in (params.query, params.key, params.value))
    query, session.scope.target = query.replace(requires_grad=needs_grad), ambient_target()
    return bool(can_use(kernel, query, key, value, params.dropout, params.is_causal, params.enable_gqa))


def _profile_cpu(session: Session, original: Any, profile: Any, /, *args: Any, **options: Any) -> None:
    if options.get("use_device") == "cuda" or options.pop("use_cuda", False):
        session.estimates.note_made_up("a profile of the GPU", "a profile leaves out the GPU")
        options |= {"use_device": None, "use_cpu": True}
    original(profile, *args, **options)
