"""Tests of values whose sides meet again are proved in a few runs, and hide no bug."""

import logging
import math
import random
import sys
import warnings

import pytest
import torch
from torch import nn

from meta_kernels import TensorSpec
from meta_kernels.testing import verify
from symbolic import dims
from tests.harness.checks import COUNT
from tests.testing.forking import THEMES, check

B, S = dims("B S")
X = TensorSpec((B, 4))
LOGGER = logging.Logger("merges")
LOGGER.addHandler(logging.NullHandler())


def log(text):
    LOGGER.warning("large: %s", text)


def cleans(layer, x):
    if x.isnan().any():
        x = x.nan_to_num()
    return x + layer(x)


def logs(layer, x):
    loss = layer(x).square().mean()
    if loss > 3:
        log(f"{loss.item():.3f}")
    return x


def clamps(layer, x):
    if x.dtype == torch.float32 and (torch.isinf(x).any() or torch.isnan(x).any()):
        limit = torch.finfo(x.dtype).max - 1000
        x = torch.clamp(x, min=-limit, max=limit)
    limit = 2
    return x * limit


def returns_early(layer, x):
    if x.norm().item() < 1:
        return x
    warnings.warn("scaled", RuntimeWarning, stacklevel=1)
    return x / x.norm()


def writes(layer, x):
    x = layer(x)
    if x.abs().max() > 10:
        x /= 10
    return x


def drops(layer, x):
    x = layer(x)
    x = x + layer(x) if random.random() > 0.2 else x
    return x.gather(1, x.argsort(1))


def repeated(step, count):
    layer = nn.Sequential(nn.Linear(4, 4), nn.ReLU())

    def model(x):
        for _ in range(count):
            x = step(layer, x)
        return x

    return model


@pytest.mark.filterwarnings("ignore:scaled")
@pytest.mark.parametrize("step", [cleans, logs, clamps, returns_early, writes, drops])
def test_sides_that_meet_again_are_proved_together(step):
    before = sys.gettrace()
    verdict = verify(repeated(step, 20 if step is cleans else 4), X, returns=X, max_paths=4)
    assert verdict.status == "proved" and verdict.paths == 2 + (step is clamps)
    assert sys.gettrace() is before


def test_one_side_may_need_more_of_the_sizes():
    def shifts(x):
        if x.sum() < 0:
            x = x + x[2]
        return x

    verdict = verify(shifts, X)
    assert (verdict.status, str(verdict.works_if)) == ("refuted", "B >= 3")


def reads_again(x):
    first, second = x[0, 0] > 0, x[0, 1] > 0
    if first:
        x = x + 1
    if second:
        x = x + 1
    if not first and second:
        x.view(-1, 3, 0)


def writes_through_a_call(x):
    def raise_by(value, step):
        value += step

    total = torch.zeros(())
    if x[0, 0] > 0:
        raise_by(total, 1)
    if x[0, 1] > 0:
        raise_by(total, -1)
    if total == -1:
        x.view(-1, 3, 0)


def overwrites_what_is_saved(x):
    weight, scale = torch.ones(4, requires_grad=True), torch.ones(4)
    y = x * weight
    if x[0, 1] > 0:
        y = y * scale
    if not x[0, 0] > 0:
        scale += 1
    y.sum().backward()


def counts_in_a_handler(x):
    class Counter(logging.Handler):
        count = 0

        def emit(self, record):
            self.count += 1

    logger = logging.Logger("counted")
    logger.addHandler(counter := Counter())
    if x[0, 0] > 0:
        logger.warning("first")
    if x[0, 1] > 0:
        logger.warning("second")
    if counter.count == 1:
        x.view(-1, 3, 0)


@pytest.mark.parametrize("fn", [reads_again, writes_through_a_call, overwrites_what_is_saved, counts_in_a_handler])
def test_a_bug_that_needs_mixed_signs(fn):
    for sign in (1, -1):
        fn(torch.full((2, 4), 1.0 * sign))
    with pytest.raises(RuntimeError):
        fn(torch.tensor([[-1.0, 1, 1, 1]]))
    assert verify(fn, X).status != "proved"


def test_what_a_merge_forgets_costs_no_proof():
    def checked(x):
        scale = torch.ones(())
        if x.sum() > 0:
            scale = scale * 2
        return x if scale > 0 else x.view(-1, 3, 0)

    assert verify(checked, X).status == "proved"


@pytest.mark.parametrize("batch", range(COUNT // 2))
def test_random_programs_against_every_path_of_eager(batch):
    for seed in range(batch * len(THEMES), (batch + 1) * len(THEMES)):
        verdict, failures = check(seed, max_paths=4)  # enough for a proof by merging
        assert verdict.status != ("proved" if failures else "refuted"), seed


@pytest.mark.parametrize(
    "is_odd",
    [lambda x: not x.isfinite().all(), lambda x: (x != x).any(), lambda x: (x == math.inf).any()],
)
def test_a_test_for_nan_or_infinity_has_two_sides(is_odd):
    assert verify(lambda x: x @ x if is_odd(x) else x, TensorSpec((3, 4))).status != "proved"
