"""`torch.utils.data`: samplers, datasets and collators run for real, in workers too."""

from __future__ import annotations

import contextlib
import multiprocessing
import pickle
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch.utils import data

from meta_kernels.compat import loaders as compat
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Everywhere, Patch
from meta_kernels.device.session import Session
from meta_kernels.device.threads import THREAD, on_device, on_host, refusing
from meta_kernels.program.interpreter import for_real
from meta_kernels.tensors.tensor import SpecTensor

_AT_ONCE = 1024  # indices; a sampler may be all but endless
_SAMPLERS = data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler, data.DistributedSampler


def _changes() -> list[Change]:
    return [
        Patch(*compat.NEXT, on_device(_for_real)),
        Patch(data.DataLoader, "__iter__", on_device(_iterate)),
        Everywhere([Patch(data, "random_split", on_device(_for_real))]),
        *[Patch(kind, "__iter__", on_device(_sample)) for kind in _SAMPLERS],
        partial(compat.collate, SpecTensor, _stack),
    ]


FEATURE = Feature("DataLoader", _changes, compat.test, refusing(data.DataLoader, "__iter__"))


def _for_real(session: Session, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if session.log.run.is_concrete:
        return original(*args, **kwargs)
    before = _generator_state()
    try:
        return on_host(partial(original, *args, **kwargs))
    finally:
        if _generator_state() != before:
            session.note_draw()


def _sample(session: Session, original: Any, sampler: Any) -> Any:
    """For a sampler that is read without a loader."""
    if THREAD.lane.is_host:
        return original(sampler)
    indices = _for_real(session, original, sampler)
    return chain.from_iterable(iter(partial(_for_real, session, lambda: list(islice(indices, _AT_ONCE))), []))


def _generator_state() -> list[int]:
    with for_real():
        return torch.default_generator.get_state().tolist()


def _iterate(session: Session, original: Any, loader: Any) -> Any:
    """Workers are forked, as only a fork has the session. What their own start method would refuse is refused."""
    context = loader.multiprocessing_context
    method = context.get_start_method() if context else multiprocessing.get_start_method(True)
    method = method or multiprocessing.get_all_start_methods()[0]
    if not loader.num_workers or method == "fork" or "fork" not in multiprocessing.get_all_start_methods():
        return _for_real(session, original, loader)
    with contextlib.suppress(RuntimeError):  # a lock or a queue is pickled only while a process starts
        on_host(lambda: pickle.dumps((loader.dataset, loader.collate_fn, loader.worker_init_fn)))
    try:
        loader.multiprocessing_context = "fork"
        return _for_real(session, original, loader)
    finally:
        loader.multiprocessing_context = context


def _stack(batch: Any, *, collate_fn_map: Any = None) -> Any:
    """In a worker, torch would stack them into shared memory."""
    return torch.stack(batch)
