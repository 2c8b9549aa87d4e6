"""What a collective tells the other ranks that run, and the values that it leaves.

A rank that does not run is taken to give what the nearest one that runs gives.
"""

from __future__ import annotations

import contextlib
import math
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import CPU, storage_bytes
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import is_ours, is_torchs
from meta_kernels.program import contents
from meta_kernels.program.interpreter import REFUSALS, for_real
from meta_kernels.program.steps import Tensor
from meta_kernels.rules.process_groups import Collective
from meta_kernels.tensors.trees import tensors_in

_MOST = 1 << 16  # elements of a tensor whose known values are handed over
_POINT_TO_POINT = ("send", "recv", "send_recv")
_REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "SUM": torch.sum,
    "AVG": lambda x, dim: x.double().mean(dim),
    "MAX": torch.amax,
    "MIN": torch.amin,
    "PRODUCT": torch.prod,
}


class _Values(NamedTuple):
    numbers: list[Any]
    is_typical: bool


class Route(tuple[Any, ...]):
    """A sender, a receiver and a tag. Messages on one route arrive in order, so it is compared as a group is."""

    def describe(self, rank: int, what: str) -> str:
        return f"send of {what} to rank {self[1]}" if rank == self[0] else f"recv of {what} from rank {self[0]}"


def route(peer: int, *, is_sent: bool, tag: int = 0) -> Route:
    return Route((dist.get_rank(), peer, f"tag {tag}") if is_sent else (peer, dist.get_rank(), f"tag {tag}"))


class Exchange:
    """One collective. Make it before the op writes, and call `finish` after."""

    def __init__(self, session: Session, collective: Collective, named: dict[str, Any], group: Any) -> None:
        self._session, self._kind, self._named = session, collective.kind, named
        self._ranks, self._rank = ranks_of(group), dist.get_rank()
        self._given: dict[int, _Values | None] = {}
        if self._kind in _POINT_TO_POINT:
            session.scope.assume("a rank that does not run is taken to match each send and receive")
            self._meet_peers()
            return
        arguments, waits = list(named.values()), "process_group" in named and not _is_asynchronous(self._kind, named)
        source = 1 if self._kind == "all_gather" and "process_group" in named else 0
        own = self._values(tensors_in(arguments[source])) if self._kind in _FILLS else None
        what = _describe(self._kind, tensors_in(arguments[collective.payload or 0]), self._root())
        self._given = session.meet(self._ranks, what, own, waits) or {self._rank: own}

    def finish(self, written: Sequence[Tensor]) -> None:
        given = {rank: values for rank, values in self._given.items() if values}
        if not given or len(given) < len(self._given):
            return
        needed = [self._root() or 0] if self._kind in ("broadcast", "recv") else self._ranks
        parts = [given[min(given, key=lambda each: abs(each - rank))] for rank in needed]
        is_typical = any(each.is_typical for each in parts) or not given.keys() >= set(needed)
        with for_real(), contextlib.suppress(KeyError, *REFUSALS):  # then they stay unknown
            stacked = torch.tensor([each.numbers for each in parts], dtype=written[0].spec.dtype, device=CPU)
            if self._kind == "all_reduce":
                stacked = _REDUCTIONS[dist.ReduceOp.RedOpType(self._named["reduce_op"].op()).name](stacked, 0)
            for x, values in zip(written, stacked.flatten().chunk(len(written)), strict=False):
                _fill(x, values, is_typical)

    def _meet_peers(self) -> None:
        named, waits = self._named, _is_blocking()
        if (peers := named.get("peer_list", [named.get("dst", named.get("src"))])) == [None]:
            raise UnsupportedOp("recv from any rank is not supported, as timing decides which one sends")
        kinds, tags = named.get("op_list", [self._kind]), named.get("tag_list", [named.get("tag")])
        tensors = tensors_in(named.get("tensors", named.get("tensor")))
        for kind, peer, tag, x in zip(kinds, map(self._ranks.__getitem__, peers), tags, tensors, strict=False):
            is_sent = "send" in kind
            way = route(peer, is_sent=is_sent, tag=0 if x.is_cuda else tag)  # NCCL ignores tags
            given = self._session.meet(way, _payload([x]), self._values([x]) if is_sent else None, waits) or {}
            if not is_sent and peer in given:
                self._given = {peer: given[peer]}

    def _root(self) -> int | None:
        root = self._named.get("root_rank", self._named.get("src"))
        return self._ranks[root] if type(root) is int and 0 <= root < len(self._ranks) else None

    def _values(self, tensors: list[Any]) -> _Values | None:
        """Typical ones are handed over too, so that all ranks take the same branches."""
        if len(tensors) != 1 or tensors[0].spec.dtype.is_complex:
            return None
        x = self._session.mode.to_spec_tensor(tensors[0]).record.now()
        count = math.prod(x.spec.shape)
        if count > (_MOST if x.storage.contents else contents.SMALL) or count * len(self._ranks) > _MOST << 6:
            return None
        values, is_typical = self._session.estimates.values(x)
        with for_real():
            return _Values(values.flatten().tolist(), is_typical)


_FILLS = ("all_reduce", "all_gather", "broadcast")


def ranks_of(group: Any) -> tuple[int, ...]:
    return tuple(dist.get_process_group_ranks(group or dist.group.WORLD))


def exchange_objects(session: Session, what: str, value: Any, ranks: tuple[int, ...]) -> dict[int, Any]:
    """By rank, the objects of the others that run. One that cannot be pickled here is left out."""
    try:
        packed = pickle.dumps(value) if session.log.run.is_concrete else None
    except Exception:  # an object's own code may raise anything
        packed = None
    given = session.meet(ranks, what, packed, True) or {}
    return {rank: pickle.loads(each) for rank, each in given.items() if each and rank != dist.get_rank()}


def _is_asynchronous(kind: str, named: dict[str, Any]) -> bool:
    return kind != "barrier" and bool(named.get("async_op", True))


def _is_blocking() -> bool:
    """`send` and `isend` are one op, so only the caller tells them apart."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    inner = takewhile(lambda code: is_ours(code.co_filename) or is_torchs(code.co_filename), codes)
    return any(code.co_name in ("send", "recv") for code in inner)


def _describe(kind: str, payload: list[Any], root: int | None) -> str:
    if kind == "barrier" or not payload:
        return kind
    return f"{kind} of {_payload(payload, has_size=kind != 'all_to_all')}" + (
        "" if root is None else f" with root {root}"
    )


def _payload(tensors: list[Any], *, has_size: bool = True) -> str:
    size = f"{sum(math.prod(x.shape) for x in tensors):,} x " if has_size else ""
    return size + str(tensors[0].dtype).removeprefix("torch.")


def _fill(x: Tensor, values: torch.Tensor, is_typical: bool) -> None:
    """Only a tensor that is all of its storage."""
    spec: Any = x.spec
    if storage_bytes(spec) == x.storage.nbytes == values.numel() * spec.dtype.itemsize:
        real = torch.empty_strided(spec.shape, spec.stride, dtype=spec.dtype, device=CPU).copy_(values.view(spec.shape))
        x.storage.contents = contents.Contents(lambda: real, is_typical=is_typical)
