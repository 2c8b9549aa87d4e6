import itertools

from meta_kernels.program.window import FORGOTTEN, Window


def test_items_keep_their_places():
    window = Window()
    for item in range(8):
        window.append(item)
    assert window.forget(3) == [0, 1, 2] and len(window) == 8
    assert [window[at] for at in (0, 2, 3, 7, -1)] == [FORGOTTEN, FORGOTTEN, 3, 7, 7]
    for start, stop in itertools.product((None, -2, 0, 2, 3, 5, 9), repeat=2):
        assert window[start:stop] == [item for item in range(8)[start:stop] if item >= 3]
