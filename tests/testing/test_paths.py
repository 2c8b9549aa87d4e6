"""`verify` on values, limits, code that asks for types, and its budget."""

import _thread
import json
import numbers
import random
import signal
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from meta_kernels import TensorSpec, typical_values
from meta_kernels.device.functions.mode import HANDLERS
from meta_kernels.testing import smt, verify
from symbolic import Dim, dims, eq

B, S, H = dims("B S H")
X = TensorSpec((B, S, 4))


def bug(x):
    return x @ torch.ones(5, 4)


def reads_twice(x):
    flag = x.sum() > 0
    x = x.mT if flag else x
    return (x.mT if flag else x) @ torch.ones(4, 4)


def masked_update(x):
    mask, out = x > 0, torch.zeros_like(x)
    if mask.any():
        out[mask] = x[mask] / x[mask].max()
    return out


def by_counts(x):
    rows = x.flatten(0, 1)
    return torch.cat(rows.split(rows.argmax(1).bincount(minlength=4).tolist())).view(x.shape)


def asserts(x):
    assert (x >= 0).all()


def refuses_nan(x):
    if x.isnan().any():
        raise ValueError


@pytest.mark.parametrize(
    ("fn", "status"),
    [
        (lambda x: x * 0 if x.mean().isnan() else x, "proved"),
        (lambda x: x * 2 if x.sum().item() > 0 else x, "proved"),
        (lambda x: [x, x * 2, x * 3, x * 4][int(x.sum((0, 1)).argmax())], "proved"),
        (lambda x: x if len(x[x > 0]) == 0 else x[x > 0].max(), "proved"),
        (lambda x: f"{float(x.sum()):.3f}", "proved"),
        (lambda x: x if random.random() < 0.5 else -x, "proved"),
        (lambda x: torch.distributions.Normal(x, x.exp()).rsample(), "proved"),
        (reads_twice, "proved"),
        (masked_update, "proved"),
        (by_counts, "proved"),
        (lambda x: bug(x) if x.sum() < 0 else x, "refuted"),
        (lambda x: bug(x) if float(x.sum()) < 0 else x, "refuted"),
        (lambda x: bug(x) if x.abs().sum() > 50 else x, "refuted"),
        (lambda x: (x if x.sum() > 0 else -x)[:, 3], "refuted"),
        (lambda x: torch.distributions.Normal(x, x, validate_args=True), "refuted"),
        (asserts, "refuted"),
        (lambda x: bug(x) if x.square().sum() < 0 else x, "unknown"),
        (lambda x: bug(x) if float(x.sum()) > 1e9 else x, "unknown"),
        (lambda x: json.dumps(x.sum().item()), "unknown"),
        (refuses_nan, "unknown"),
    ],
)
def test_values(fn, status):
    assert verify(fn, X).status == status


def test_the_data_of_a_counterexample_is_in_its_reproduction():
    def rare(x):
        return bug(x) if x.shape[1] > 2 and x.sum() < 0 else x

    verdict = verify(rare, X)
    assert (verdict.counterexample, str(verdict.works_if)) == ({"B": 1, "S": 3}, "S <= 2")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        exec(textwrap.dedent(str(verdict).partition("in eager:\n")[2]), {"torch": torch, "rare": rare})


def test_an_override_is_an_assumption_of_the_proof():
    with typical_values({"isnan": False}):
        verdict = verify(refuses_nan, X)
    assert verdict.status == "proved" and "isnan" in verdict.assumptions[0].origin.code
    assert "assuming: a test of values is taken to be False" in str(verdict)


def test_a_limit_refutes_only_a_bound_that_passes_it():
    def attend(x):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # from torch 2.15, another kernel would take a larger batch
            return F.scaled_dot_product_attention(x, x, x)

    def heads(batch):
        return TensorSpec((batch, 2, 4, 8), torch.float16, "cuda")

    verdict = verify(attend, heads(B))
    assert str(verdict).startswith("proved up to the GPU's limits: B <= 65535")
    assert [str(limit) for limit in verdict.limits] == ["B <= 65535"]
    assert not verify(attend, heads(Dim("B", max=512))).limits
    assert verify(attend, heads(B), assume=B <= 100_000).counterexample == {"B": 65536}


def matches(x):
    match x.shape[1]:
        case int(length) if length == 14:
            raise ValueError


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: bug(x) if isinstance(x.shape[1], numbers.Integral) and x.shape[1] + 1 == 15 else x,
        lambda x: bug(x) if type(x.shape[1]) is int and x.shape[1] == 14 else x,
        lambda x: bug(x) if (x.shape[1] == 14) is True else x,
        matches,
    ],
)
def test_code_that_tells_a_symbol_from_an_int(fn):
    assert verify(fn, X).counterexample == {"B": 1, "S": 14}
    assert "isinstance" not in globals()


def test_a_type_test_at_a_size_that_is_never_tried_is_no_proof():
    assert (
        verify(lambda x: bug(x) if type(n := x.shape[1]) is int and n * n - 3 * n == 9700 else x, X).status != "proved"
    )


@pytest.mark.parametrize("test", ["x.shape[1] < 3", "x.shape[1] > 1000"])
def test_an_installed_package_that_tells_a_symbol_is_met_at_the_ends_of_each_path(test):
    namespace = {"bug": bug}
    exec(
        compile(f"fn = lambda x: bug(x) if x.shape[0] == 1 and ({test}) is True else x", json.__file__, "exec"),
        namespace,
    )
    assert verify(namespace["fn"], X).status == "refuted"


@pytest.mark.parametrize(("x", "count"), [(X, 3), (TensorSpec((2, 3, 4)), 1)])
def test_a_path_takes_few_runs_and_none_is_stepped_through(x, count, capsys):
    before = sys.gettrace(), sys.getprofile()
    assert verify(lambda x: print(sys.gettrace() == before[0]), x).status == "proved"
    assert capsys.readouterr().out.split() == ["True"] * count and (sys.gettrace(), sys.getprofile()) == before


def test_leaving_is_no_proof():
    verdict = verify(lambda x: sys.exit(0) if x.shape[1] > 8 else x, X)
    assert verdict.counterexample == {"B": 1, "S": 9} and isinstance(verdict.error, SystemExit)


def recurse(mode, func, x):
    return recurse(mode, func, x)  # with `*args`, Python 3.13.0 would check no limit and run out of memory


@pytest.mark.parametrize("handler", [recurse, lambda mode, func, x: mode.missing, lambda mode: None])
def test_a_fault_of_ours_is_no_counterexample(handler, monkeypatch):
    monkeypatch.setitem(HANDLERS, torch.sin, handler)
    assert verify(lambda x: torch.sin(x), X).status == "unknown"


def test_the_time_out_stops_a_loop():
    def endless(x):
        while True:
            x = x + 1

    verdict = verify(endless, X, timeout=0.1)
    assert verdict.status == "unknown" and "time-out" in verdict.reason
    assert type(torch.ones(1) + 1) is torch.Tensor


def test_ctrl_c_stops_z3(monkeypatch, request):
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, outer))
    monkeypatch.setattr(smt, "_EFFORT", 0)
    monkeypatch.setattr(smt, "_MILLISECONDS", 60_000)
    problem = smt.Problem([eq(B**3 + S**3, H**3)])
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        problem.solve()
    assert smt.Problem([eq(3 * B, 12)]).solve() == {B: 4}


def test_z3_in_threads():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: smt.Problem([eq(B * S, 1013 * k), eq(S, 1013)]).solve()[B], range(1, 25)))
    assert found == list(range(1, 25))
