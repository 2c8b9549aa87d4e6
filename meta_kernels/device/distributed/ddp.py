"""DistributedDataParallel in a trace.

torch's reducer is C++ that hooks the real parameters and reads what other ranks send. The one here makes the same
buckets and the same collectives, over spec tensors.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from meta_kernels.compat import data_parallel as compat
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.checks import fail
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device, refusing


def _changes() -> list[Change]:
    return [
        Patch(*compat.DDP_INIT, on_device(_init)),
        Patch(*compat.DDP_FORWARD, on_device(_with_our_reducer)),
        Patch(DistributedDataParallel, "register_comm_hook", on_device(_with_our_reducer)),
        Patch(*compat.SYNC_BATCH_NORM_INT, lambda missing: _int, adds=True),
        Patch(*compat.BROADCAST, on_device(_broadcast)),
        *[Patch(*site, on_device(lambda *_: None)) for site in (compat.VERIFY_PARAMETERS, compat.REGISTER_HOOK)],
    ]


def _int(number: Any) -> Any:
    """SyncBatchNorm takes `int` of a size, which would pin it."""
    return number if type(number) is torch.SymInt else int(number)


def _init(session: Session, original: Any, ddp: Any, parameters: Any, sparse: Any, names: Any, is_static: bool) -> None:
    for real in filter(session.host.keeps, parameters):
        session.host.give_up(real)
    ddp.reducer, ddp.logger = Reducer(session, ddp, is_static), _Silent()
    compat.finish_ddp_init(ddp)


def _with_our_reducer(session: Session, original: Any, ddp: Any, /, *args: Any, **kwargs: Any) -> Any:
    if hasattr(ddp, "reducer") and not isinstance(ddp.reducer, Reducer):  # the undo log puts torch's back
        ddp.reducer, ddp.logger = Reducer(session, ddp, ddp.static_graph), _Silent()
    return original(ddp, *args, **kwargs)


def _broadcast(session: Session, original: Any, group: Any, tensors: Any, *args: Any) -> None:
    original(group, [session.to_spec_tensor(x) for x in tensors], *args)


class _Silent:
    """A logger whose records are empty."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: SimpleNamespace(strs_map={}, ints_map={})


@dataclass
class Bucket:
    """Gradients that are reduced together. Its methods are those of `dist.GradBucket`, for a communication hook."""

    number: int
    places: list[int]
    members: list[torch.Tensor]
    flat: torch.Tensor
    is_final: bool

    def index(self) -> int:
        return self.number

    def buffer(self) -> torch.Tensor:
        return self.flat

    def set_buffer(self, flat: torch.Tensor) -> None:
        self.flat = flat

    def is_last(self) -> bool:
        return self.is_final

    def parameters(self) -> list[torch.Tensor]:
        return self.members

    def gradients(self) -> list[torch.Tensor]:
        views, offset = [], 0
        for x in self.members:
            views.append(self.flat.as_strided(x.shape, x.stride(), offset))
            offset += x.numel()
        return views


class Reducer(compat.ReducerMethods):
    def __init__(self, session: Session, ddp: Any, is_static: bool) -> None:
        self._ddp, self._plan = weakref.proxy(ddp), compat.Buckets.of(ddp, is_static)
        if any(self._plan.is_sparse):
            raise UnsupportedOp("DistributedDataParallel cannot be traced with sparse gradients")
        names = {id(x): name for name, x in ddp.module.named_parameters()}
        self._names = [names.get(id(x), f"number {at}") for at, x in enumerate(self._plan.parameters)]
        self._parameters = self._plan.parameters = [session.to_spec_tensor(x) for x in self._plan.parameters]
        self._finds_unused = ddp.find_unused_parameters and not is_static
        self._allows_unused = ddp.find_unused_parameters or is_static
        self._is_expecting = False
        self._ready: dict[int, None] = {}  # the parameters whose gradients have come, in order
        self._order: list[int] = []  # those of the last whole pass
        self._reduced = 0  # buckets
        places = list(range(len(self._parameters)))
        if self._plan.is_rebuilt:
            self._fill(self._plan.assign(places[::-1], self._plan.later_limits))
        else:
            self._fill(self._plan.assign(places, self._plan.first_limits)[::-1])
        for at, x in enumerate(self._parameters):
            x.register_post_accumulate_grad_hook(partial(_on_gradient, weakref.ref(self), at))

    def prepare_for_forward(self) -> None:
        pass

    def prepare_for_backward(self, outputs: Any) -> None:
        self._is_expecting = True

    def rebuild(self) -> bool:
        """Once, the buckets are made anew in the order in which the gradients came."""
        if self._ready:
            missing = ", ".join(name for at, name in enumerate(self._names) if at not in self._ready)
            fail(
                "DistributedDataParallel's last backward pass gave no gradient to the parameters {}; "
                "pass find_unused_parameters=True",
                missing,
            )
        if self._plan.is_rebuilt or self._finds_unused or not self._order:
            return False
        self._plan.is_rebuilt = True
        self._fill(self._plan.assign(self._order, self._plan.later_limits))
        return True

    def _fill(self, assignment: list[list[int]]) -> None:
        self._buckets: list[Bucket] = []
        self._views: dict[int, torch.Tensor] = {}
        with torch.no_grad():
            for number, places in enumerate(assignment):
                members = [self._parameters[at] for at in places]
                flat = members[0].new_empty(sum(x.numel() for x in members))
                self._buckets.append(Bucket(number, places, members, flat, number == len(assignment) - 1))
                for at, x, view in zip(places, members, self._buckets[-1].gradients(), strict=True):
                    self._views[at] = view
                    if self._ddp.gradient_as_bucket_view and x.grad is not None:
                        x.grad = view.copy_(x.grad)

    def take(self, at: int) -> None:
        """A gradient has come."""
        if not self._is_expecting:  # as under `no_sync`
            return
        if at in self._ready:
            fail("DistributedDataParallel got a second gradient for {} in one backward pass", self._names[at])
        if not self._ready:
            compat.after_backward(self._finish)
        self._ready[at] = None
        x: Any = self._parameters[at]
        view = self._views[at]
        with torch.no_grad():
            view.copy_(x.grad)
            if self._ddp.gradient_as_bucket_view:
                x.grad = view
            while self._reduced < len(self._buckets) and self._ready.keys() >= {*self._buckets[self._reduced].places}:
                self._reduce_next()

    def _reduce_next(self) -> None:
        bucket = self._buckets[self._reduced]
        self._reduced += 1
        for hook, state in compat.communication_hooks(self._ddp):
            flat = bucket.flat
            flat.copy_(hook(state, bucket).wait())
            bucket.flat = flat
            return
        dist.all_reduce(bucket.flat, group=self._ddp.process_group)

    def _finish(self) -> None:
        """Every rank is taken to leave the same parameters unused, so those keep the gradients that they had."""
        if self._reduced < len(self._buckets) and not self._allows_unused:
            return  # the next forward pass fails
        with torch.no_grad():
            while self._reduced < len(self._buckets):
                self._reduce_next()
            if self._finds_unused:
                used = self._parameters[0].new_empty(len(self._parameters), dtype=torch.int32)
                dist.all_reduce(used, group=self._ddp.process_group)
            if not self._ddp.gradient_as_bucket_view:
                compat.copy_each([self._parameters[at].grad for at in self._ready], map(self._views.get, self._ready))
        self._order = list(self._ready | dict.fromkeys(self._views))
        self._ready, self._reduced, self._is_expecting = {}, 0, False


def _on_gradient(reducer: weakref.ref[Reducer], at: int, parameter: torch.Tensor) -> None:
    if (alive := reducer()) is not None:
        alive.take(at)


FEATURE = Feature(
    "DistributedDataParallel", _changes, compat.test_ddp, refusing(DistributedDataParallel, "__init__", "forward")
)
