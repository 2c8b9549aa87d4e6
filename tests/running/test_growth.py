import random

import pytest

from meta_kernels.running.growth import History
from meta_kernels.running.outcome import Sample


def history(steps, requested, blocks):
    found = History()
    for step in range(1, steps + 1):
        found.add(Sample(step, requested(step), blocks(step), step, 0))
    return found


@pytest.mark.parametrize("steps", [5, 30, 10_001])
def test_a_steady_leak_is_measured_exactly(steps):
    assert history(steps, lambda n: 1000 + 4 * n, lambda n: n).growth() == (4, 512)


def test_one_tensor_that_grows_is_a_leak():
    assert history(20, lambda n: 4096 * n, lambda n: 7).growth() == (4096, 4096)


def test_neither_noise_nor_a_list_that_is_emptied_is_one():
    draw = random.Random(0).randrange
    assert not any(history(steps, lambda n: draw(10**6), lambda n: 7).growth() for steps in range(200))
    assert history(100, lambda n: 4096 * (n % 10), lambda n: n % 10).growth() is None


def test_the_history_is_bounded_and_keeps_the_peak():
    samples = history(10_000, lambda n: 0, lambda n: 0).samples
    assert len(samples) <= 1024 and samples[-1].peak == 10_000
