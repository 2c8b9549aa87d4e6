"""What only a real GPU can answer: its sensors, its libraries' handles, and other allocators."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import torch
from torch.nn.parallel import comm

from meta_kernels.compat import cuda as compat
from meta_kernels.compat.patching import Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.device.cuda.answers import answers, built_by
from meta_kernels.device.threads import lookalike, on_device
from meta_kernels.tensors.trees import map_tree

_FUNCTIONS = """
    caching_allocator_alloc caching_allocator_delete caching_allocator_disabled caching_allocator_enable
    change_current_allocator clock_rate current_blas_handle current_solver_handle export_dot export_graph_data
    host_memory_stats_as_nested_dict list_gpu_processes memory_usage power_draw temperature use_mem_pool utilization
"""
_COPIES = "broadcast broadcast_coalesced gather reduce_add reduce_add_coalesced scatter"
_CLASSES = "CUDAPluggableAllocator GreenContext HostMemPool LocalizedAllocator MemPool"


def patches() -> list[Patch]:
    cuda = torch.cuda
    kinds = {name: kind for name in _CLASSES.split() if isinstance(kind := getattr(cuda, name, None), type)}
    return [
        *answers(cuda, {name: partial(_refuse, f"torch.cuda.{name}") for name in _FUNCTIONS.split()}),
        *answers(
            torch.accelerator, {"get_device_capability": partial(_refuse, "torch.accelerator.get_device_capability")}
        ),
        *answers(cuda.tunable, {name: partial(_refuse, f"torch.cuda.tunable.{name}") for name in cuda.tunable.__all__}),
        *[Patch(cuda, name, lookalike(partial(_refuse, f"torch.cuda.{name}"))) for name in kinds],
        *[built_by(kind, partial(_refuse, "typed storage")) for kind in filter(None, [compat.LEGACY_STORAGE])],
        *answers(comm, {name: partial(_refuse, f"torch.cuda.comm.{name}") for name in _COPIES.split()}),
        Patch(torch.backends.cuda.cuFFTPlanCacheAttrContextProp, "__get__", on_device(partial(_refuse, "plan cache"))),
        Patch(torch, "set_default_tensor_type", on_device(_set_default_type)),
        Patch(torch.nn.DataParallel, "forward", on_device(_on_one_gpu)),
    ]


def _refuse(what: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedOp(f"the virtual GPU has no {what}")


def _set_default_type(session: Any, original: Any, t: Any) -> None:
    if "cuda" in getattr(t, "__name__", t):
        _refuse("default tensor type on CUDA; torch.set_default_device is served")
    original(t)


def _on_one_gpu(session: Any, original: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    """torch scatters and gathers in C++."""
    if len(wrapper.device_ids) > 1:
        _refuse("nn.DataParallel over several GPUs; DistributedDataParallel is served")
    if not wrapper.device_ids:
        return original(wrapper, *args, **kwargs)
    args, kwargs = map_tree(
        lambda x: x.to(wrapper.src_device_obj) if isinstance(x, torch.Tensor) else x, (args, kwargs)
    )
    return wrapper.module(*args, **kwargs)
