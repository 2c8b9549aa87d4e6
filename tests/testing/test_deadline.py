import sys
import threading
import time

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


def test_a_time_out_waits_for_a_thread_to_start():
    class Slow(threading.Thread):
        @property
        def daemon(self):  # `start` asks
            time.sleep(pauses.pop() if pauses else 0)
            return True

    pauses = [1.2]
    thread = Slow()
    with pytest.raises(TimeUp):
        within(0, lambda: (thread.start(), any(time.sleep(0.01) for _ in range(6000))))
    assert thread.ident is not None


def test_a_time_out_waits_for_a_finaliser():
    class Slow:
        def __del__(self):
            time.sleep(1.2)
            ended.append(True)

    def work():
        Slow()
        any(time.sleep(0.01) for _ in range(6000))

    ended = []
    with pytest.raises(TimeUp):
        within(0, work)
    assert ended
