from symbolic import dims, maximum, minimum
from symbolic.prover import Attempt, Prover

H, W = dims("H W")


def test_a_cropped_image_fits_in_the_padded_one():
    height, width = H + -H % 7, W + -W % 7
    assert Prover().is_nonnegative(height * width - (width * (H - 1) + W))
    assert not Prover().is_nonnegative(H * W - height * width)


def test_a_search_that_finds_no_proof_ends_with_its_budget():
    size = H
    for n in range(2, 40):
        size = maximum(minimum(size * W, size + n), size // n + W) - (size + W) % n
    goal = size * size - 2 * size * H + H * H  # true, and beyond the prover
    attempt = Attempt(200)
    assert not Prover()._proves(goal, attempt, 100)
    assert -20 < attempt.effort <= 0
    assert not Prover().is_nonnegative(goal)
