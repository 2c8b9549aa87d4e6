import pytest

from meta_kernels.running.largest import search
from meta_kernels.running.outcome import Failure, Memory, Outcome


def attempts(need, fails=lambda size: False):
    def attempt(size):
        tried.append(size)
        status = "fails" if fails(size) else "out_of_memory" if need(size) > 10**6 else None
        return Outcome(failure=status and Failure(status, "", ""), memory=Memory(need(size), need(size)))

    tried = []
    return search(attempt, 10**6), tried


@pytest.mark.parametrize("each", [1, 7, 1000, 300_000, 600_000])
def test_the_next_size_does_not_fit(each):
    found, tried = attempts(lambda size: 1000 + each * size)
    assert found.size == 999_000 // each == found.above[0] - 1
    assert len(tried) == len(set(tried)) <= 30 and max(tried) <= max(2 * found.size, 16)


def test_small_sizes_may_fail_and_a_failure_is_a_limit():
    found, _ = attempts(lambda size: size, fails=lambda size: not 8 <= size <= 512)
    assert (found.size, found.above[1].status) == (512, "fails")


def test_nothing_fits_or_everything_does():
    found, _ = attempts(lambda size: 10**7, fails=lambda size: size == 1)
    assert (found.size, found.outcome.status) == (None, "out_of_memory")
    found, tried = attempts(lambda size: 10)
    assert found.above is None and len(tried) < 8
