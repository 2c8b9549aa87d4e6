"""The private state of FSDP and of DistributedDataParallel."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed
from torch.nn.parallel import DistributedDataParallel

from meta_kernels.compat.features import expect_parameters
from meta_kernels.compat.ops import find
from meta_kernels.compat.patching import Rollback
from meta_kernels.compat.sites import Site

dist: Any = torch.distributed
FSDP = "torch.distributed.fsdp._fully_shard"

DDP_INIT = DistributedDataParallel, "_ddp_init_helper"
DDP_FORWARD = DistributedDataParallel, "_pre_forward"
VERIFY_PARAMETERS = dist, "_verify_params_across_processes"
BROADCAST = dist, "_broadcast_coalesced"
SYNC_BATCH_NORM_INT = importlib.import_module("torch.nn.modules._functions"), "int"
REGISTER_HOOK = dist, "_register_comm_hook"


def fsdp_copies() -> list[Any]:
    """FSDP's own ops. Each is a few ATen calls in Python, and one returns views that its schema does not declare."""
    importlib.import_module(f"{FSDP}._fsdp_collectives")
    names = ("all_gather_copy_in", "split_with_sizes_copy", "chunk_cat")
    return [op for name in names if (op := find(f"fsdp::{name}")) is not None]


def run_python_kernel(op: Any, args: Any, kwargs: Any) -> Any:
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)


def fsdp_state_type() -> type:
    return importlib.import_module(f"{FSDP}._fsdp_state").FSDPState  # type: ignore[no-any-return]


def first_fsdp() -> type:
    return importlib.import_module("torch.distributed.fsdp").FullyShardedDataParallel  # type: ignore[no-any-return]


def fsdp_state_getter() -> Site:
    """Every method of a sharded module starts with it."""
    return importlib.import_module(FSDP).FSDPModule, "_get_fsdp_state"


def fsdp_modules(state: Any) -> tuple[torch.nn.Module, ...]:
    return getattr(state, "_modules", ())


def fsdp_states_in(module: torch.nn.Module) -> list[Any]:
    find = importlib.import_module(f"{FSDP}._fsdp_state")._get_module_fsdp_state
    return [state for state in map(find, module.modules()) if state is not None]


def is_part_of_fsdp(value: Any) -> bool:
    return type(value).__module__.startswith(FSDP) and hasattr(value, "__dict__") and not callable(value)


def is_fsdp_parameter(part: Any) -> bool:
    return isinstance(part, importlib.import_module(f"{FSDP}._fsdp_param").FSDPParam)


def shard_and_buffer(part: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """A parameter's local tensor, and the padded buffer that it is the start of."""
    return part.sharded_param._local_tensor, part._sharded_param_data


def start_afresh(part: Any, rollback: Rollback) -> None:
    """Has FSDP make the gathered parameter anew, as it resizes and writes that in place."""
    rollback.add(setattr, part.sharded_param, "_local_tensor", part.sharded_param._local_tensor)
    if part.sharded_state.name == "SHARDED":
        part.all_gather_outputs, part._unsharded_inner_tensors = [], []
        vars(part).pop("_unsharded_param", None)


def forget_fsdp_state(module: torch.nn.Module, state: int) -> None:
    """Undoes what `fully_shard` notes about a module before it touches it in any other way. `state` is an id."""
    contract = importlib.import_module("torch.distributed._composable.contract")
    importlib.import_module("torch.distributed._composable_state")._module_state_mapping.pop(module, None)
    states, names = (vars(module).get(key, {}) for key in (contract.STATE_KEY, contract.REGISTRY_KEY))
    for function in [function for function, found in states.items() if id(found) == state]:
        del states[function]
        names.pop(function.__name__, None)
    if not states:
        for key in (contract.STATE_KEY, contract.REGISTRY_KEY):
            vars(module).pop(key, None)


@dataclass
class Buckets:
    """How DistributedDataParallel groups its gradients. Limits are in bytes."""

    parameters: list[torch.Tensor]
    is_sparse: list[bool]
    first_limits: list[int]
    later_limits: list[int]  # once the order in which gradients come is known
    is_rebuilt: bool

    @staticmethod
    def of(ddp: Any, is_static: bool) -> Buckets:
        config = getattr(ddp, "_bucket_config", None)
        is_default = getattr(ddp, "bucket_bytes_cap_default", True)
        first = config.first_bucket_bytes_cap if config else dist._DEFAULT_FIRST_BUCKET_BYTES if is_default else None
        given = list(getattr(ddp, "bucket_bytes_cap_list", None) or ())
        limits = given or [first or ddp.bucket_bytes_cap, ddp.bucket_bytes_cap]
        is_final = given or (ddp.find_unused_parameters and not is_static)
        is_rebuilt = getattr(ddp, "_has_rebuilt_buckets", False)
        parameters, is_sparse = ddp._build_params_for_reducer()
        return Buckets(parameters, is_sparse, limits if is_final else [sys.maxsize], limits, is_rebuilt)

    def assign(self, order: list[int], limits: list[int]) -> list[list[int]]:
        """The places of the parameters in each bucket."""
        tensors, is_sparse = [self.parameters[at] for at in order], [self.is_sparse[at] for at in order]
        found, _ = dist._compute_bucket_assignment_by_size(tensors, limits, is_sparse)
        return [[order[at] for at in bucket] for bucket in found]


def communication_hooks(ddp: Any) -> Iterator[tuple[Callable[..., Any], Any]]:
    return iter(getattr(ddp, "_comm_hooks", ()))


def finish_ddp_init(ddp: Any) -> None:
    ddp._passing_sync_batchnorm_handle(ddp.module)


def copy_each(targets: list[Any], sources: Iterable[Any]) -> None:
    torch._foreach_copy_(targets, list(sources))


def after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


class ReducerMethods:
    """The private methods of torch's reducer that DistributedDataParallel calls."""

    rebuild: Callable[[], bool]

    def _rebuild_buckets(self) -> bool:
        return self.rebuild()

    def _nothing(self, *args: Any) -> None:
        pass

    _set_static_graph = _delay_all_reduce = _set_forward_pass_work_handle = _remove_autograd_hooks = _nothing


def test_ddp() -> None:
    expect_parameters(getattr(*DDP_INIT), "self parameters expect_sparse_gradient param_to_name_mapping static_graph")
    expect_parameters(DistributedDataParallel._build_params_for_reducer, "self")


def test_fsdp() -> bool:
    expect_parameters(
        importlib.import_module(f"{FSDP}._fsdp_state").FSDPState.init,
        "self modules device mp_policy auto_reshard_after_forward",
    )
    return len(fsdp_copies()) == 3
