from symbolic import Dim, dims
from symbolic.printing import Names

B, S = dims("B S")


def dropped(count, size=S):
    for _ in range(count):
        size = size - size // 10
    return size


def test_a_short_formula_is_written_in_full():
    assert str(B * dropped(1)) == "B*(S - S // 10)"
    assert str(dropped(2)) == "S - S // 10 - (S - S // 10) // 10"


def test_a_long_formula_names_its_parts():
    assert str(dropped(4)) == "(t1 := S - S // 10, t2 := t1 - t1 // 10, t3 := t2 - t2 // 10, t3 - t3 // 10)[-1]"


def test_a_name_is_never_a_dimensions():
    assert eval(str(dropped(5, Dim("t2"))), {"t2": 1000}) == 592


def test_formulas_in_one_block_share_their_names():
    with Names() as names:
        texts = [str(dropped(4)), str(B * dropped(4)), str(dropped(5))]
    assert texts == ["t3 - t3 // 10", "B*t4", "t4 - t4 // 10"]
    assert list(names.definitions.items())[::3] == [("t1", "S - S // 10"), ("t4", "t3 - t3 // 10")]
