"""Holds the rules against the tables."""

from tests.cuda import tables
from tests.cuda.checks import each_table, fail_on_faults


@each_table
def test_rules_give_the_recorded_answers(path):
    rows = [(call, want) for call, want in zip(*tables.read(path), strict=True) if call.op is not None]
    fail_on_faults([call for call, _ in rows], [want for _, want in rows])
