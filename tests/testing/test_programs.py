import pytest

from tests.harness.checks import COUNT
from tests.testing.programs import check


@pytest.mark.parametrize("batch", range(COUNT))
def test_random_programs_against_eager(batch):
    results = [check(seed) for seed in range(25 * batch, 25 * batch + 25)]
    faults = [fault for _, fault in results if fault]
    assert not faults, faults[0]
    statuses = [status for status, _ in results]
    assert statuses.count("unknown") <= 4 and "proved" in statuses and "refuted" in statuses


@pytest.mark.parametrize("seed", [2150, 2464], ids=["an empty tensor is repeated", "only some draws fail"])
def test_rare_programs(seed):
    assert not check(seed)[1]
