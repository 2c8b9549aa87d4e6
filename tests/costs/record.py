"""Records what the programs ask of the allocator, and what the allocator makes of random requests.

Usage: python -m tests.costs.record     under the dry run, as an A100
"""

import gc
import json
import os
import random
import warnings
from pathlib import Path

import torch

from tests.costs.programs import PROGRAMS, SIZES
from tests.cuda import releases

TABLE = Path(__file__).with_name("recorded.json.gz")
KINDS = ("requested", "allocated", "reserved")
CAPACITY = 400 << 20
SEEDS = range(6)
SETTINGS = {
    "fixed": "expandable_segments:False",
    "expandable": "expandable_segments:True",
    "unsplit": "max_split_size_mb:24,expandable_segments:False",
    "unsplit and expandable": "max_split_size_mb:24,expandable_segments:True",
    "rounded": "roundup_power2_divisions:4,max_split_size_mb:21,max_non_split_rounding_mb:30,expandable_segments:False",
}


def requests(seed):
    """Each is a size and a stream, the number of an earlier request to free, or None to empty the cache."""
    rng, alive = random.Random(seed), []
    for number in range(400):
        if rng.random() < 0.02:
            yield None
        elif alive and rng.random() < 0.45:
            yield alive.pop(rng.randrange(len(alive)))
        else:
            alive.append(number)
            yield (
                rng.choice([1 << 20, 10 << 20, int(2 ** rng.uniform(0, 20)), int(2 ** rng.uniform(20, 26))]),
                rng.random() < 0.2,
            )


def start_afresh():
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert not torch.cuda.memory_reserved()


def peaks(program, sizes):
    start_afresh()
    program(sizes["B"], sizes["S"])
    return [torch.cuda.memory_stats()[f"{kind}_bytes.all.peak"] for kind in KINDS]


def history(seed):
    """After each request: the bytes allocated and reserved, and whether it was refused."""
    start_afresh()
    tensors, side, rows = {}, torch.cuda.Stream(), []
    for number, request in enumerate(requests(seed)):
        is_refused = False
        if request is None:
            torch.cuda.empty_cache()
        elif isinstance(request, int):
            tensors.pop(request, None)
        else:
            try:
                with torch.cuda.stream(side if request[1] else None):
                    tensors[number] = torch.empty(request[0], dtype=torch.uint8, device="cuda")
            except torch.OutOfMemoryError:
                is_refused = True
        rows.append([torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), is_refused])
    return rows


def main():
    warnings.simplefilter("ignore")
    os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"  # sharing them would ask NVML, which a dry run lacks
    torch.cuda.init()
    PROGRAMS["Adam"](2, 2)  # imports Dynamo, whose objects need not be collected again and again
    start_afresh()
    gc.freeze()
    table = {"programs": {name: [peaks(program, sizes) for sizes in SIZES] for name, program in PROGRAMS.items()}}
    torch.cuda.set_per_process_memory_fraction(CAPACITY / torch.cuda.get_device_properties(0).total_memory)
    for name, setting in SETTINGS.items():
        torch.cuda.memory._set_allocator_settings(setting)
        table[name] = [history(seed) for seed in SEEDS]
    releases.write(TABLE, table, json.loads, json.dumps)


if __name__ == "__main__":
    main()
