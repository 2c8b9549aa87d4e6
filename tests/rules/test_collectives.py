"""Eager is torch's fake process group of two ranks, and a real gloo group of one."""

import importlib
from functools import partial

import pytest
import torch
import torch.distributed as dist

from meta_kernels import ShapeError, TensorSpec, infer, trace
from meta_kernels.core.target import SINCE_2_14, SINCE_2_16
from meta_kernels.distributed import fake_world
from meta_kernels.tensors.trees import map_tree
from symbolic import dims
from tests.harness import T, c64, call, f64, matches_eager
from tests.harness.checks import concrete_faults, run
from tests.harness.eager import Refusal, materialise

if not dist.is_available():
    pytest.skip("this build of torch has no torch.distributed", allow_module_level=True)

functional = importlib.import_module("torch.distributed._functional_collectives")  # defines _wrap_tensor_autograd

c10d = torch.ops._c10d_functional
WORLD = "0"  # the name of the default group


def collective(name, *args, **kwargs):
    """A rule cannot see the group, so the group's size and ranks are not varied. A dry run has no NCCL."""
    name = name if "::" in name else f"_c10d_functional::{name}"
    return call(name, *args, WORLD, **kwargs).without("argument", "cuda")


def calls_for(ranks):
    x, xs = T(4, 3, order=(1, 0)), [T(4, 3), T(6)]
    parts = [4 // ranks] * ranks
    both = ("_c10d_functional", "_c10d_functional_autograd")
    return [
        *(collective(name, x, "sum") for name in ("all_reduce", "all_reduce_")),
        *(collective(name, x, 0) for name in ("broadcast", "broadcast_")),
        # The fake group lets dtypes mix and buffers broadcast, which no real backend does.
        *(collective(f"all_reduce_coalesced{form}", xs, "max").without("dtype") for form in ("", "_")),
        *(collective(f"{space}::all_gather_into_tensor", x, ranks) for space in both),
        collective("all_gather_into_tensor_coalesced", xs, ranks),
        # Here too the fake group copies with casts and broadcasts, where a real backend asks for equal counts.
        collective("all_gather_into_tensor_out", x, ranks, out=T(4 * ranks, 3)).without("dtype", "shape"),
        # These read the first size of a 0-dim tensor without a check.
        *(collective(f"{space}::reduce_scatter_tensor", x, "sum", ranks).trusting() for space in both),
        collective("reduce_scatter_tensor_coalesced", xs, "sum", ranks).trusting(),
        # As for gathering. Other sizes for its symbols would make such a buffer too.
        collective("reduce_scatter_tensor_out", x, "sum", ranks, out=T(4 // ranks, 3)).without(
            "dtype", "shape", "symbolic"
        ),
        *(collective(f"{space}::all_to_all_single", x, parts, parts).trusting() for space in both),
        collective("all_to_all_single", x, parts, []).trusting(),
        call("_c10d_functional::wait_tensor", x).without("cuda"),  # the dry run replays only ATen's ops
        call("_c10d_functional::_wrap_tensor_autograd", x).gives(x),  # a subclass, which `test_gloo` waits for
        collective("all_reduce", x, "median"),
        collective("all_reduce", T(3, dtype=c64), "max"),
        collective("all_reduce_coalesced", [], "sum"),
        collective("all_gather_into_tensor_out", x, ranks, out=T(5, 3)),
        collective("all_to_all_single", x, parts, [3] * ranks),
    ]


CALLS = [
    *calls_for(2),
    collective("all_gather_into_tensor", T(), 2).without("dtype"),  # the fake group cannot view it if complex
    collective("reduce_scatter_tensor", T(5, 3), "sum", 2),
]


@pytest.fixture
def fake_group():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    yield
    dist.destroy_process_group()


@pytest.fixture
def gloo_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


test_eager = pytest.mark.usefixtures("fake_group")(matches_eager(CALLS))


def test_gloo(gloo_group):
    def verdict(one):  # in this process, as gloo's threads do not survive a fork
        args, kwargs = one.bind(materialise)
        try:
            return [map_tree(lambda x: TensorSpec.from_tensor(c10d.wait_tensor(x)), one.op(*args, **kwargs))]
        except RuntimeError as error:
            return Refusal("RuntimeError", str(error))

    calls = [
        *calls_for(1),
        collective("broadcast", T(3), -1),
        collective("all_to_all_single", T(4, 3), [], []),
        collective("all_reduce_coalesced", [T(3), T(3, dtype=f64)], "sum"),
        collective("all_gather_into_tensor_out", T(3), 1, out=T(3, dtype=f64)),
    ]
    calls = [one for one in calls if one.op is not None]
    assert concrete_faults(calls, list(map(verdict, calls))) == []


def test_scattering_requires_a_multiple_of_the_group_size():
    (N,) = dims("N")
    report = run(collective("reduce_scatter_tensor", T(), "sum", 4), [T(N, 3, device="cuda")])
    assert report.outputs == T(N // 4, 3, device="cuda")
    assert [report.holds({"N": size}) for size in (4, 6)] == [True, False]


def test_split_sizes_may_be_symbols():
    A, B, C = dims("A B C")
    assert infer(c10d.all_to_all_single.default, T(A + B, 8), [C, 2], [A, B], WORLD) == T(C + 2, 8)


@pytest.mark.skipif(not SINCE_2_16, reason="earlier releases lack these ops and arguments")
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    "program",
    [
        lambda x: functional.gather(x, 1, dist.group.WORLD),
        lambda x: functional.gather(x, 2, dist.group.WORLD),
        lambda x: functional.scatter(x, 0, dist.group.WORLD),
        lambda x: functional.reduce(x, 0, "max", dist.group.WORLD),
        lambda x: functional.all_reduce(x, dist.ReduceOp.MAX, dist.group.WORLD),
        lambda x: c10d.all_reduce(x, "sum", WORLD, {"channels": 2}),
        lambda x: functional.wait_tensors([x[0], x])[1],
    ],
)
def test_a_trace_knows_the_group(program, ranks):
    x = T(4, 3, order=(1, 0))
    with fake_world(ranks):
        try:
            want = TensorSpec.from_tensor(program(materialise(x)) + 1)
        except RuntimeError:
            with pytest.raises(ShapeError):
                trace(program, x)
        else:
            assert trace(lambda x: program(x) + 1, x).outputs == want


@pytest.mark.skipif(not SINCE_2_14, reason="earlier releases lack the op")
def test_only_the_root_needs_room_for_a_gather_into_one_tensor():
    (N,) = dims("N")
    x, room = T(N, device="cuda"), T(12, device="cuda")
    with fake_world(3):
        assert list(map(str, trace(partial(dist.gather_single, dst=0), x, room).requirements)) == ["N == 4"]
        assert not trace(partial(dist.gather_single, dst=1), x).requirements


def test_a_scalar_has_no_rows_to_scatter():
    with pytest.raises(ShapeError, match="at least one dimension"):
        infer(c10d.reduce_scatter_tensor.default, T(), "sum", 2, WORLD)
