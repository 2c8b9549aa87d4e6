import gc
from concurrent.futures import ThreadPoolExecutor

from symbolic import Dim, interning


class Thing:
    pass


def test_dead_entries_are_swept_and_live_ones_stay():
    kept = interning.intern("kept", Thing)
    gc.collect()
    limit = interning._next_sweep
    for number in range(3 * limit):
        interning.intern(("dropped", number), Thing)
    assert sum(entry() is None for entry in interning._table.values()) <= interning._next_sweep <= 2 * limit
    assert interning.intern("kept", Thing) is kept


def test_threads_agree_on_one_object():
    def build(_):
        return [(Dim("threaded") + n) // 7 * Dim("other") for n in range(500)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(4))
    assert all(found == first for found in others)
