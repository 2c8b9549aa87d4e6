import pytest

STREAM = """
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(21))
"""


@pytest.mark.parametrize(
    "loader",
    [
        "range(21), 2",
        "range(21), 2, num_workers=1, persistent_workers=True",
        "range(21), batch_sampler=[list(range(21)[n : n + 2]) for n in range(0, 21, 2)]",
        "Stream(), 2",
    ],
)
def test_a_short_pass_ends_with_the_true_last_batch(run, loader):
    script = (
        f"loader = DataLoader({loader})\nfor _ in 1, 2: assert [b.tolist() for b in loader] == [[0, 1], [2, 3], [20]]"
    )
    outcome = run(STREAM + script, batches=3)
    assert (outcome.failure, outcome.skipped_batches, outcome.batch) == (None, 16, 3)


def test_a_length_is_that_of_the_pass(run):
    script = "assert [(len(x), len(list(x))) for x in map(DataLoader, (range(9), range(2)))] == [(3, 3), (2, 2)]"
    outcome = run(script, batches=3)
    assert (outcome.failure, outcome.skipped_batches) == (None, 6)


def test_a_failure_that_the_short_pass_caused_is_unknown(run):
    outcome = run("torch.cat(list(DataLoader(torch.ones(50), 2))) == torch.ones(50)", batches=3)
    assert outcome.status == "unknown" and "--batches" in outcome.failure.note
