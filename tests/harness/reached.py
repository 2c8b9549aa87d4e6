"""The ATen calls that torch's own samples of ops and modules reach, forward and backward."""

import contextlib
import pickle
import random
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from meta_kernels.tensors.trees import leaves, map_tree
from tests.harness.calls import Call, spec_of
from tests.harness.checks import SEED
from tests.harness.eager import verdicts
from tests.tracing import sweep


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if op.namespace == "aten" and all(x.layout is torch.strided and x.numel() < 50_000 for x in tensors):
            # A call with a generator, a storage or a quantized tensor cannot be written down.
            with contextlib.suppress(TypeError, NotImplementedError, pickle.PicklingError):
                call = Call(op.name(), *map_tree(_without_data, (args, kwargs or {})))
                self.calls[str(call)] = pickle.loads(pickle.dumps(call))
        return op(*args, **kwargs or {})


def _without_data(x):
    """Integers and masks keep their values, which may be indices."""
    if isinstance(x, (torch.Generator, torch.UntypedStorage)):
        raise TypeError
    if not isinstance(x, torch.Tensor):
        return x
    return spec_of(x.detach()) if x.is_floating_point() or x.is_complex() else x.clone()


def _calls_of(count, name):
    recorder = _Recorder()
    for sample in sweep.subjects()[name](random.Random(f"{SEED} {name}"), count):
        if not sample.is_bad and all(x.layout is torch.strided for x in sample.tensors):
            args, kwargs = sample.bind(lambda x: x.detach().clone())
            with (
                contextlib.suppress(RuntimeError, ValueError, TypeError, IndexError),
                recorder,
            ):  # some have no backward
                sweep.with_backward(sample).function(*args, **kwargs)
    return list(recorder.calls.values())


def reached_calls(count):
    """At most `count` for each overload, so that the commonest do not drown the rest."""
    by_op = {}
    for calls in verdicts(list(sweep.subjects()), partial(_calls_of, count)):
        for call in calls or ():
            by_op.setdefault(call.name, {})[str(call)] = call
    rng = random.Random(SEED)
    return [call for calls in by_op.values() for call in rng.sample(list(calls.values()), min(count, len(calls)))]
