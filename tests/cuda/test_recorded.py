"""Holds the rules against the tables, which were recorded on torch 2.13."""

from meta_kernels.core.release import SINCE_2_14
from tests.cuda import tables
from tests.cuda.checks import each_table, fail_on_faults


def changed_in_2_14(call):
    return False


@each_table
def test_rules_give_the_recorded_answers(path):
    rows = zip(*tables.read(path), strict=True)
    rows = [(call, want) for call, want in rows if call.op is not None and not (SINCE_2_14 and changed_in_2_14(call))]
    fail_on_faults([call for call, _ in rows], [want for _, want in rows])
