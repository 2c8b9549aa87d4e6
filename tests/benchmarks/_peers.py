"""Times work beside torch's FakeTensors: the default one, and the C++ one of releases that have it."""

import contextlib
import gc
import math
import statistics
import time
from collections import defaultdict
from functools import partial

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from meta_kernels.compat import cpp_fake

PEERS = {"FakeTensor": contextlib.nullcontext}
if cpp_fake.Mode:
    PEERS["C++ FakeTensor"] = partial(torch._dynamo.config.patch, use_cpp_fake_tensor=True)


def cpu_seconds(work, *args):
    gc.collect()
    start = time.process_time()
    work(*args)
    return time.process_time() - start


def on_each_peer(measure):
    """What `measure` gives, or NaN where a peer stops at a read of a tensor's value."""
    for peer in PEERS.values():
        try:
            with peer():
                seconds = measure()
        except (DataDependentOutputException, GuardOnDataDependentSymNode):
            seconds = math.nan
        yield seconds


def medians(rounds):
    """Of each column, after one round that is not counted."""
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


class Ratios:
    """Prints a row for each model, and at the end the means over those that a peer could run."""

    def __init__(self):
        self._found = defaultdict(list)

    def add(self, model, task, mine, peers):
        row = f"{model:7}{task:24}{mine * 1e3:8.1f} ms"
        for peer, theirs in zip(PEERS, peers, strict=True):
            if math.isnan(theirs):
                row += f"   {peer} cannot run it"
            else:
                row += f"   {peer} {theirs * 1e3:7.1f} ms{theirs / mine:7.1f}x"
                self._found[peer, task].append(theirs / mine)
        print(row, flush=True)

    def print_means(self):
        for (peer, task), found in sorted(self._found.items()):
            print(f"{task}, against {peer}: {statistics.geometric_mean(found):.1f}x (geometric mean of {len(found)})")
