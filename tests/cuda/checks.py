"""What the tests over the recorded tables share."""

import pytest

from tests.cuda import tables
from tests.harness.checks import concrete_faults

each_table = pytest.mark.parametrize(
    "path", sorted(tables.FOLDER.glob("*.jsonl.gz")), ids=lambda path: path.name.removesuffix(".jsonl.gz")
)


def fail_on_faults(calls, verdicts):
    if found := concrete_faults(calls, verdicts):
        first_of_each_kind = {fault.partition("(")[0]: fault for fault in reversed(found)}
        pytest.fail(f"{len(found)} faults:\n" + "\n".join(first_of_each_kind.values()), pytrace=False)
