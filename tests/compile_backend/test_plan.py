import weakref

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compile_backend import meta_eager, plan
from tests.compile_backend.helpers import Ops, Watched, assert_same, tensors

pytestmark = pytest.mark.usefixtures("merging_on_cpu")


def momentum(params, grads, buffers, lr):
    for p, g, m in zip(params, grads, buffers, strict=True):
        m.mul_(0.9).add_(g)
        p.add_(m, alpha=-lr)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loop_becomes_foreach_calls_that_read_the_rate_each_time(device, dynamic):
    backend = Watched()
    compiled = torch.compile(momentum, backend=backend, dynamic=dynamic)
    for lr in (0.1, 0.5, 0.01):
        assert_same(momentum, compiled, lambda lr=lr: (*[tensors(device=device) for _ in "pgm"], torch.tensor(lr)))
    assert backend.graphs == 1
    assert [name for name in backend.ops if "add" in name or "mul" in name] == [
        "_foreach_mul_.Scalar",
        "_foreach_add_.List",
        "_foreach_add_.List",
    ]


def flat_views(step):
    flat = torch.randn(40)
    return [flat[at * step :][:3] for at in range(5)]


@pytest.mark.parametrize(
    ("make", "is_merged"),
    [
        (lambda: (flat_views(3), tensors(), tensors()), True),
        (lambda: (tensors(), flat_views(1), tensors()), True),
        (lambda: (tensors(), tensors(), flat_views(2)), False),
        (lambda: (ps := tensors(), [p.view(3) for p in ps[1:] + ps[:1]], tensors()), False),
        (lambda: (ps := tensors(), [p.detach() for p in ps[-1:] + ps[:-1]], tensors()), False),
    ],
)
def test_inputs_that_overlap_only_on_a_later_call(make, is_merged):
    backend = Watched()
    compiled = torch.compile(momentum, backend=backend)
    compiled(tensors(), tensors(), tensors(), 0.1)
    assert_same(momentum, compiled, lambda: (*make(), 0.1))
    assert backend.graphs == 1 and bool(backend.foreach_ops) == is_merged


def test_a_rate_that_is_written_in_the_loop_is_not_shared():
    def fn(xs, ys, lr):
        for x, y in zip(xs, ys, strict=True):
            x.add_(y, alpha=-lr)
            lr.mul_(0.5)

    assert_same(fn, torch.compile(fn, backend="meta_eager"), lambda: (tensors(), tensors(), torch.tensor(1.0)))


def test_random_ops_keep_their_order():
    def fn(xs):
        return [(x * 2 + torch.randn_like(x.exp()), torch.rand(2).neg(), x.normal_()) for x in xs]

    backend = Watched()
    assert_same(fn, torch.compile(fn, backend=backend), lambda: (tensors(),))
    assert "_foreach_exp" in backend.ops


def test_recorded_calls_keep_their_own_backward():
    def fn(xs):
        return [x.exp() for x in xs]

    xs = [x.requires_grad_(at != 2) for at, x in enumerate(tensors())]
    ys = torch.compile(fn, backend="meta_eager")(xs)
    assert [y.requires_grad for y in ys] == [x.requires_grad for x in xs]
    for at in (0, 1):
        ys[at].sum().backward()
        assert torch.equal(xs[at].grad, ys[at]) and xs[3].grad is None


def test_a_view_of_what_came_to_need_grad_is_not_merged():
    def fn(xs, w):
        views = [x[1:] for x in xs]
        xs[0].add_(w)
        return [view * 2 for view in views]

    ys = torch.compile(fn, backend="meta_eager")(tensors(), torch.ones(3, requires_grad=True))
    assert [y.requires_grad for y in ys] == [True, False, False, False, False]


def test_a_modules_own_parameters_are_not_overlooked():
    class Heads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(3, 3)

        def forward(self, a, b, c):
            return [x.exp() for x in (self.head(a), a, b, c)]

    outputs = meta_eager(torch.fx.symbolic_trace(Heads()), tensors(3))(*tensors(3))
    assert [y.requires_grad for y in outputs] == [True, False, False, False]


def through_data(params):
    for p in params:
        p.data.mul_(2)


def under_no_grad(params):
    with torch.no_grad():
        for p in params:
            p *= 2


@pytest.mark.parametrize("fn", [through_data, under_no_grad])
def test_parameters_are_merged_where_autograd_does_not_look(fn):
    backend = Watched()
    assert_same(fn, torch.compile(fn, backend=backend), lambda: (tensors(requires_grad=True),))
    assert backend.foreach_ops == ["_foreach_mul_.Scalar"] and torch.is_grad_enabled()


def test_a_merged_write_is_seen_by_autograd():
    params = tensors(requires_grad=True)
    loss = params[1].sin().sum()
    torch.compile(under_no_grad, backend="meta_eager")(params)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_nothing_moves_across_a_call_with_hidden_writes():
    def fn(means, x):
        before = []
        for mean in means:
            torch.nn.functional.batch_norm(x, mean, torch.ones(3), training=True)
            before.append(mean * 2)
            torch.batch_norm(x, None, None, mean, torch.ones(3), True, 0.5, 1e-5, False)
            before.append(mean * 2)
        return before

    assert_same(fn, torch.compile(fn, backend="meta_eager"), lambda: (tensors(), torch.randn(4, 3)))


def test_uneven_chains_end_together():
    def fn(xs):
        return [(x.exp() if at % 2 else x).sin().cos() for at, x in enumerate(xs)]

    backend = Watched()
    assert_same(fn, torch.compile(fn, backend=backend), lambda: (tensors(8),))
    assert backend.ops == ["_foreach_exp", "_foreach_sin", "_foreach_cos"]


def test_a_promotion_that_reading_the_scalar_would_lose_is_kept():
    def fn(xs, scale):
        return [x * scale for x in xs]

    inputs = [torch.arange(3) for _ in range(5)], torch.tensor(0.1, dtype=torch.float64)
    assert_same(fn, torch.compile(fn, backend="meta_eager"), lambda: inputs)


@pytest.mark.parametrize("weight", [0.1, 0.9])
def test_a_lerp_that_dynamo_opened_is_one_call_again(weight):
    def fn(xs, ys):
        torch._foreach_lerp_(xs, ys, weight)

    backend = Watched()
    assert_same(fn, torch.compile(fn, backend=backend), lambda: (tensors(), tensors()))
    assert backend.ops == ["_foreach_lerp_.Scalar"]


def test_an_aten_graph_is_merged_and_left_as_it_was():
    def fn(*xs):
        return [x.mul_(2) + 1 for x in xs]

    graph = make_fx(fn)(*tensors())
    code = str(graph.graph)
    compiled = meta_eager(graph, tensors())
    assert_same(fn, compiled, tensors)
    xs = tensors()
    with Ops() as ops:
        compiled(*xs)
    assert ops.names == ["_foreach_mul_.Scalar", "_foreach_add.Scalar"] and str(graph.graph) == code


def test_intermediates_are_freed_after_their_last_use():
    made, alive = [], []

    class Lifetimes(Ops):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            alive.append(sum(x() is not None for x in made))
            results = op(*args)
            made.extend(map(weakref.ref, results))
            return results

    compiled = meta_eager(make_fx(lambda *xs: [x.sin().cos().exp().neg() for x in xs])(*tensors()), tensors())
    xs = tensors()
    with Lifetimes():
        compiled(*xs)
    assert alive == [0, 5, 5, 5]


class Peak(TorchDispatchMode):
    """The most bytes that the results of ops hold at once."""

    def __init__(self):
        super().__init__()
        self.results, self.most = weakref.WeakValueDictionary(), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if not op._schema.is_mutable:
            self.results.update({id(x): x for x in pytree.tree_leaves(result) if torch.is_tensor(x)})
            self.most = max(self.most, sum(x.nbytes for x in self.results.values()))
        return result


def average(means, params):
    for mean, p in zip(means, params, strict=True):
        mean.copy_(0.99 * mean + 0.01 * p.flip(0))


@pytest.mark.parametrize("dynamic", [False, True])
def test_merging_holds_few_temporaries_at_any_size(dynamic, monkeypatch, merging_on_cpu):
    monkeypatch.setattr(plan, "MAX_TEMPORARIES", 8000)
    peaks, backend = [], Watched()

    def measured(graph, inputs):
        compiled = backend(graph, inputs)

        def run(*args):
            with Peak() as peak:
                peaks.append(peak)
                return compiled(*args)

        return run

    compiled = torch.compile(average, backend=measured, dynamic=dynamic)
    for size in (100, 800):
        assert_same(average, compiled, lambda size=size: (tensors(20, (size,)), tensors(20, (size,))))
        assert 0 < peaks[-1].most <= 16000
        assert bool(backend.foreach_ops) == (size == 100)
