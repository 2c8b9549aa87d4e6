import pytest

from tests.cuda import tables
from tests.harness.checks import concrete_faults


@pytest.mark.parametrize(
    "path", sorted(tables.FOLDER.glob("*.jsonl.gz")), ids=lambda path: path.name.removesuffix(".jsonl.gz")
)
def test_rules_give_the_recorded_answers(path):
    rows = [(call, verdict) for call, verdict in zip(*tables.read(path), strict=True) if call.op is not None]
    found = concrete_faults(*zip(*rows, strict=True))
    if found:
        first_of_each_kind = {fault.partition("(")[0]: fault for fault in reversed(found)}
        pytest.fail(f"{len(found)} faults:\n" + "\n".join(first_of_each_kind.values()), pytrace=False)
