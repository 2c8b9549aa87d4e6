"""Finds what keeps memory alive: a variable, a container, a view or an autograd graph."""

from __future__ import annotations

import contextlib
import gc
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

import torch

from meta_kernels.compat import scripts as compat
from meta_kernels.core.checks import numel
from meta_kernels.costs.allocations import Allocation
from meta_kernels.costs.meter import Meter
from meta_kernels.device.replay import backward
from meta_kernels.device.state.frames import is_users, locals_of
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.marks import GRADIENTS, PARAMETERS, STATE
from meta_kernels.program.steps import Storage
from meta_kernels.running.outcome import Holding
from meta_kernels.running.places import short_place
from meta_kernels.tensors.tensor import SpecTensor

_MOST_OBJECTS = 500_000
_UNEXPLAINED = "the running call, or a graph that no variable names"
_DEEPEST = 8
_SEQUENCES = (list, tuple, deque, set)
_ATOMS = (str, bytes, int, float, type(None), type, ModuleType)


def holdings(meter: Meter, alive: Iterable[Allocation], frames: list[FrameType]) -> tuple[Holding, ...]:
    """The largest first. `frames` are those of the script, from the outermost."""
    with for_real():
        holders, alive = _holders(_named_tensors(frames)), list(alive)
        unexplained = sum(each.handle.nbytes for each in alive if _holder_of(each, meter, holders) == _UNEXPLAINED)
        if 4 * unexplained > sum(each.handle.nbytes for each in alive):
            holders = _holders(_listed_tensors()) | holders
    groups: dict[str, list[Allocation]] = defaultdict(list)
    for each in alive:
        groups[_holder_of(each, meter, holders)].append(each)
    found = []
    for holder, members in groups.items():
        places = Counter[str]()
        for each in () if holder in (PARAMETERS, GRADIENTS, STATE) else members:
            origin = meter.origin(each)
            places[short_place(origin.file, origin.line)] += each.handle.nbytes
        made_at = max(places, key=places.__getitem__, default="")
        found.append(Holding(sum(each.handle.nbytes for each in members), len(members), holder, made_at))
    return tuple(sorted(found, reverse=True))


def _holder_of(allocation: Allocation, meter: Meter, holders: dict[Storage, str]) -> str:
    if allocation.storage is None:
        return "kernels' workspaces"
    storages = [allocation.storage, *allocation.holders]
    if known := next(filter(None, map(meter.run.holders.get, storages)), None):
        return known.kind
    if found := next(filter(None, map(holders.get, storages)), None):
        return found
    if not allocation.context.makes_activations:
        return "temporaries of the step"
    return _UNEXPLAINED


def _holders(tensors: Iterable[tuple[SpecTensor, str]]) -> dict[Storage, str]:
    found: dict[Storage, str] = {}
    graphs = []
    for x, name in tensors:
        storage = x.memory.storage
        is_small_view = storage is not None and 2 * numel(x.spec) * x.dtype.itemsize <= storage.nbytes
        found.setdefault(storage, f"a view in {name}, which keeps its whole base" if is_small_view else name)
        if x.grad_fn is not None:
            graphs.append((x.grad_fn, f"the autograd graph of {name}"))
    seen: set[Any] = set()
    for root, name in graphs:
        pending: list[Any] = [root]
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                pending += [earlier for earlier, _ in node.next_functions]
                saved = [x.memory.storage for x in compat.saved_by(node) if type(x) is SpecTensor]
                for storage in saved + backward.saved_by(node):
                    found.setdefault(storage, name)
    return found


def _named_tensors(frames: list[FrameType]) -> Iterator[tuple[SpecTensor, str]]:
    """By the shortest path from a variable. The members of a container share its name."""
    scopes = [scope for f in frames if is_users(f.f_code.co_filename) for scope in (locals_of(f), f.f_globals)]
    pending = deque((value, name, "", 0) for scope in scopes for name, value in list(scope.items()))
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS:
        value, path, container, depth = pending.popleft()
        kind = type(value)
        if id(value) in seen or issubclass(kind, _ATOMS) or depth > _DEEPEST:
            continue
        seen.add(id(value))
        if kind is SpecTensor:
            yield value, container or f"`{path}`"
        elif issubclass(kind, (dict, *_SEQUENCES)):
            members = list(dict.values(value) if issubclass(kind, dict) else value)
            name = container or f"the {kind.__name__} `{path}`"
            pending += [(each, path, name, depth + 1) for each in members]
        else:
            pending += [(each, f"{path}.{name}", container, depth + 1) for name, each in _attributes(value)]


def _listed_tensors() -> Iterator[tuple[SpecTensor, str]]:
    """Such as the list that a comprehension is building. It takes a search of the whole heap."""
    gc.unfreeze()
    for members in [each for each in gc.get_objects() if type(each) is list and len(each) > 1]:
        if type(members[-1]) is SpecTensor:
            yield from ((x, "a list that has no name yet") for x in members if type(x) is SpecTensor)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """It runs none of the object's own code."""
    with contextlib.suppress(AttributeError, TypeError):
        found = list(object.__getattribute__(value, "__dict__").items())
        return [*value.named_children(), *found] if issubclass(type(value), torch.nn.Module) else found
    return []
