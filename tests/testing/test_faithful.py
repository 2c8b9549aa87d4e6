"""What `verify` takes on trust, and what a program can learn from errors and classes."""

import json
import random
import secrets
import textwrap
import traceback
from random import randrange

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from meta_kernels import UnsupportedOp, propagate, trace
from meta_kernels.testing import verify
from symbolic import dims
from tests.harness import T

B, S = dims("B S")
X = T(B, S, 4)


def bug(x):
    return x.select(2, 9)


def retrying(test, first=bug):
    def fn(x):
        try:
            return first(x)
        except Exception as error:
            if not test(error):
                raise
            return x

    return fn


@pytest.mark.parametrize(
    ("test", "first"),
    [
        (lambda error: "out of bounds" in str(error), bug),
        (lambda error: error.args[0].startswith("index"), bug),
        (lambda error: "size" in f"{error!r}", lambda x: x.mT @ x.mT),
        (lambda error: "out of bounds" in traceback.format_exc(), bug),
        (lambda error: "by zero" in str(error), lambda x: x * (1 / (x.shape[0] * 0 + x.shape[1] // 99))),
    ],
)
def test_a_handler_that_reads_our_words_gets_no_answer(test, first):
    with pytest.raises(UnsupportedOp, match="reads the text of an error"):
        trace(retrying(test, first), X, hints={"S": 5})


@pytest.mark.parametrize(
    ("test", "status"),
    [
        (lambda error: "out of bounds" in str(error), "unknown"),
        (lambda error: "out of memory" in str(error).lower(), "refuted"),
        (lambda error: print(f"skipped: {error}") is None, "proved"),
        (lambda error: isinstance(error, IndexError) and not isinstance(error, RuntimeError), "proved"),
    ],
)
def test_handlers(test, status):
    assert verify(retrying(test), X).status == status


def test_a_view_fails_in_eagers_words():
    def flat(x):
        return x.transpose(0, 1).view(-1, 4)

    with pytest.raises(RuntimeError) as eager:
        flat(torch.ones(2, 3, 4))
    words = str(eager.value)
    assert verify(retrying(lambda error: str(error) == words, flat), X).status == "proved"


@pytest.mark.parametrize(
    ("bad", "good"),
    [
        (lambda x: F.binary_cross_entropy(x, x.sigmoid()), lambda x: F.binary_cross_entropy(x.sigmoid(), x.sigmoid())),
        (lambda x: x.multinomial(1), lambda x: x.softmax(1).multinomial(1)),
        (lambda x: x.bernoulli(), lambda x: x.sigmoid().bernoulli()),
        (lambda x: torch.normal(x, x), lambda x: torch.normal(x, x.abs())),
        (lambda x: torch.linalg.cholesky(x), lambda x: torch.linalg.cholesky(x @ x.T + torch.eye(3))),
        (lambda x: torch.linalg.inv_ex(x * 0, check_errors=True), lambda x: torch.linalg.inv_ex(x, check_errors=True)),
    ],
)
def test_a_kernel_that_checks_values(bad, good):
    assert verify(bad, T(3, 3)).status == "refuted"
    verdict = verify(good, T(3, 3))
    assert verdict.status == "proved" and len(verdict.assumptions) == 1
    assert trace(good, T(3, 3)).assumptions == verdict.assumptions


def test_a_fused_observer_checks_its_statistics():
    def observed(rows):
        flags, statistics = [torch.ones(1).long()] * 2, [torch.ones(rows) for _ in range(3)]
        state = *flags, *statistics, torch.zeros(rows).int()
        return lambda x: torch.fused_moving_avg_obs_fake_quant(x, *state, 0.1, 0, 255, 0, True)

    assert verify(observed(3), T(3, 4)).assumptions and verify(observed(3), T(2, 4)).status == "refuted"


def test_a_kernels_own_exception_is_caught():
    def factor(x):
        try:
            return torch.linalg.cholesky(x)
        except torch.linalg.LinAlgError:
            return x

    assert verify(factor, T(3, 3)).status == "proved"


def test_a_graph_lists_the_checks_of_its_kernels():
    graph = make_fx(lambda x: F.dropout(x).multinomial(1))(torch.ones(2, 9))
    assert ["probabilities" in each.reason for each in propagate(graph, T(B, S)).assumptions] == [True]


class Augmenter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.source = np.random.default_rng(0)

    def forward(self):
        return self.source.integers(9)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.choice([1, 2]),
        lambda: randrange(9),
        lambda early=random.random: early(),
        lambda own=random.Random(0): own.gauss(0, 1),  # noqa: B008
        lambda: secrets.randbelow(9),
        lambda: np.random.rand(),
        lambda: np.random.default_rng().random(),
        lambda state=np.random.RandomState(0): state.randint(9),  # noqa: B008
        Augmenter(),
    ],
)
def test_a_draw_is_listed(draw):
    def fn(x):
        return bug(x) if draw() == 99 else x

    for answer in (trace(fn, X), verify(fn, X)):
        assert answer.assumptions and all("random number" in each.reason for each in answer.assumptions)


def test_a_float_that_is_followed_on_both_sides_is_not_listed():
    assert not verify(lambda x: x if random.uniform(0, 2) < random.random() else -x, X).assumptions


def classes(x):
    class Meta(type):
        pass

    class Made(metaclass=Meta):
        pass

    assert isinstance(Made, type) and type(Meta("Other", (), {})) is Meta and type(int) is type and type[int]
    assert type(x) is torch.Tensor and type(torch.nn.Linear(2, 2).weight) is torch.nn.Parameter


@pytest.mark.parametrize(
    ("fn", "status"),
    [
        (classes, "proved"),
        (lambda x: bug(x) if type(x) is torch.Tensor else x, "refuted"),
        (lambda x: bug(x) if type(x).__name__ == "Tensor" else x, "refuted"),
        (lambda x: bug(x) if x.__class__ is torch.Tensor else x, "refuted"),
    ],
)
def test_our_class_decides_nothing(fn, status):
    assert verify(fn, X).status == status
    assert "type" not in globals()


def test_nor_in_an_installed_package():
    namespace = {"torch": torch, "bug": bug}
    exec(compile("fn = lambda x: bug(x) if type(x) is torch.Tensor else x", json.__file__, "exec"), namespace)
    assert verify(namespace["fn"], X).status == "refuted"


@pytest.mark.parametrize("seed", range(4))
def test_a_failure_on_some_draws_is_refuted_whatever_the_generators_state(seed):
    random.seed(seed)
    before = random.getstate()
    assert verify(lambda x: x.view(7) if random.random() > 0.9 else x, T(B, 4)).status == "refuted"
    assert random.getstate() == before


def test_the_reproduction_of_a_failure_on_some_draws_has_their_seed():
    def fn(x):
        return x.view(7) if random.random() > 0.9 else x

    lines = textwrap.dedent(str(verify(fn, T(B, 4))).partition("in eager:\n")[2])
    for _ in range(20):
        with pytest.raises(RuntimeError, match="invalid for input"):
            exec(lines, {"torch": torch, "random": random, "fn": fn})
