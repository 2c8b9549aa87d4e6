"""The counters, which are summed in bulk, against the allocator's blocks after each request."""

import random
from collections import defaultdict

import pytest

from meta_kernels.costs.allocator import new_allocator
from meta_kernels.costs.counters import Counters


def present(counters):
    found = defaultdict(int)
    for blocks in counters.segments():
        for pool in ("all", "small_pool" if blocks[0].pool.is_small else "large_pool"):
            for block in blocks:
                if not block.is_free:
                    found["allocation", pool] += 1
                    found["allocated_bytes", pool] += block.size
                    found["requested_bytes", pool] += block.requested
                elif len(blocks) > 1:
                    found["inactive_split", pool] += 1
                    found["inactive_split_bytes", pool] += block.size
    return found


@pytest.mark.parametrize("seed", range(2))
def test_each_counter_follows_the_blocks(seed, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:False")
    rng, allocator, blocks = random.Random(seed), new_allocator(), []
    counters = Counters(allocator)
    expected = defaultdict(lambda: dict.fromkeys(("allocated", "current", "freed", "peak"), 0))
    for turn in range(5000):
        if rng.randrange(20) < len(blocks):
            allocator.free(blocks.pop(rng.randrange(len(blocks))))
        else:
            blocks.append(allocator.allocate(int(2 ** rng.uniform(8, 26))))
        now = present(counters)
        for key in {*now, *expected}:
            stat = expected[key]
            change = now[key] - stat["current"]
            stat["allocated" if change > 0 else "freed"] += abs(change)
            stat |= {"current": now[key], "peak": max(stat["peak"], now[key])}
        if turn == 200:
            counters.reset_peaks()
            for stat in expected.values():
                stat["peak"] = stat["current"]
    stats = counters.as_nested_dict()
    assert {(name, pool): stats[name][pool] for name, pool in expected} == expected
