"""One symbolic trace of each program, and the allocator by itself, against a dry run of the CUDA build."""

import json

import pytest

import meta_kernels
from meta_kernels.costs.allocator import OutOfMemory, new_allocator
from symbolic import dims, evaluate
from tests.costs.programs import PROGRAMS, SIZES
from tests.costs.record import CAPACITY, SEEDS, SETTINGS, TABLE, requests
from tests.cuda import releases

RECORDED = releases.read(TABLE, json.loads)
SMALL_SCRATCH = 256 << 10  # CUB's counters, a norm's statistics and the like are left out


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_eagers_peak(name):
    with meta_kernels.target("A100"):
        report = meta_kernels.trace(PROGRAMS[name], *dims("B S"))
    memory = report.memory(expandable_segments=False)
    for sizes, (requested, *_) in zip(SIZES, RECORDED["programs"][name], strict=True):
        usage = memory.at(sizes)
        assert usage.requested == pytest.approx(requested, rel=0.01, abs=SMALL_SCRATCH), sizes
        assert usage.requested <= usage.allocated <= usage.reserved
        assert not report.holds(sizes) or evaluate(memory.peak, sizes) == usage.requested


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("segments", SETTINGS)
def test_the_allocator_counts_as_torchs_after_every_request(segments, seed, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", SETTINGS[segments])
    allocator, blocks = new_allocator(CAPACITY), {}
    for number, (request, expected) in enumerate(zip(requests(seed), RECORDED[segments][seed], strict=True)):
        is_refused = False
        if request is None:
            allocator.empty_cache()
        elif isinstance(request, tuple):
            try:
                blocks[number] = allocator.allocate(*request)
            except OutOfMemory:
                is_refused = True
        elif request in blocks:
            allocator.free(blocks.pop(request))
        assert [allocator.allocated, allocator.reserved, is_refused] == expected, number
