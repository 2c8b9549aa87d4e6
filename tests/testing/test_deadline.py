import sys

import pytest

from meta_kernels.testing.deadline import TimeUp, within


def test_a_time_out_leaves_nothing_behind_for_traced_calls():
    def endless():
        while True:
            pass

    def under_settrace():
        outer = sys.gettrace()
        sys.settrace(lambda *event: None)
        try:
            return (lambda: "done")()
        finally:
            sys.settrace(outer)

    with pytest.raises(TimeUp):
        within(0, endless)
    assert within(30, under_settrace) == "done"
