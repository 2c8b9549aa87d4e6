import gc
import sys
import time

import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, infer
from meta_kernels.foreach import Group, group
from symbolic import dims
from tests.cuda import tables
from tests.foreach.record import LENGTH, TABLE
from tests.harness import T, f16, f32, f64, i64

aten = torch.ops.aten
CPU, GPU0, GPU1 = map(torch.device, ("cpu", "cuda:0", "cuda:1"))
SGD = {"weight_decay": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False, "is_first_step": False}


def G(*shape, device=GPU0, **options):
    return T(*shape, device=device, **options)


def test_fast_agrees_with_the_recorded_launch_counts():
    """The slow route launches a kernel for each member, or none where it only copies memory."""
    seen, wrong = set(), []
    for call, (counts,) in zip(*tables.read(TABLE), strict=True):
        if call.op is not None:
            expected = [0 < count < LENGTH for count in counts]
            seen.update(expected)
            if [part.fast for part in group(call.op, *call.args, **call.kwargs)] != expected:
                wrong.append(f"{call}: {counts}")
    assert seen == {True, False}
    assert not wrong, f"{len(wrong)} wrong:\n" + "\n".join(wrong[:5])


def test_groups_come_in_order_and_share_the_cpu_scalar():
    members = [G(3), G(3, dtype=f16), T(2), G(4, 5), G(3, device=GPU1), G(3)]
    assert group(aten._foreach_mul.Tensor, members, T(dtype=f64)) == [
        Group(GPU0, f32, [0, 3, 5], True, None),
        Group(GPU0, f16, [1], True, None),
        Group(CPU, f32, [2], False, "only CUDA has multi-tensor kernels, but self[2] is on cpu"),
        Group(GPU1, f32, [4], True, None),
    ]


@pytest.mark.parametrize(
    ("op", "args", "reason"),
    [
        (aten._foreach_neg.default, ([G(3), TensorSpec((3,), f32, GPU0, (2,))],), "self[1] is not dense"),
        (aten._foreach_add.List, ([G(3)] * 2, [G(3), G(1)]), "other[1] has shape [1], but self[1] has [3]"),
        (aten._foreach_add.List, ([G(2, 3)], [G(2, 3, order=(1, 0))]), "other[0] has strides [1, 2]"),
        (aten._foreach_add.List, ([G(3)], [G(3, dtype=f16)]), "other[0] is float16, but self[0] is float32"),
        (aten._foreach_add.List, ([G(3)], [T()]), "other[0] is on cpu, but self[0] is on cuda:0"),
        (aten._foreach_add.Scalar, ([G(3, dtype=i64)], 0.5), "the scalar 0.5 promotes self[0] from int64 to float32"),
        (aten._foreach_mul.Tensor, ([G(3)], G(dtype=f64)), "other is float64, but self[0] is float32"),
        (aten._foreach_sqrt.default, ([G(3, dtype=i64)],), "the multi-tensor kernel is not used for int64"),
        (aten._foreach_norm.Scalar, ([G(3)], 3), "ord is 3"),
    ],
)
def test_a_slow_group_says_why(op, args, reason):
    (only,) = group(op, *args)
    assert not only.fast
    assert only.reason.startswith(reason)


@pytest.mark.skipif(not hasattr(aten, "_foreach_mm"), reason="this torch has no such op")
def test_an_op_without_a_fast_route_says_so():
    (only,) = group(aten._foreach_mm.default, [G(2, 3)], [G(3, 4)])
    assert (only.fast, only.reason) == (False, "_foreach_mm has no multi-tensor kernel")


def test_symbolic_sizes():
    N, M = dims("N M")
    members = [G(N, M), G(N, M, order=(1, 0)), TensorSpec((N, M), f16, GPU0, (M + 1, 1))]
    assert [part.fast for part in group(aten._foreach_mul.Tensor, members, T())] == [True, False]
    assert not group(aten._foreach_add.List, members[:1], members[1:2])[0].fast
    assert not group(aten._foreach_add.List, [G(N, M)], [G(1, M)])[0].fast
    assert group(aten._foreach_add.List, [G(N, 1)], [G(N, 1, order=(1, 0))])[0].fast


def test_a_refusal_names_the_index_in_the_whole_call():
    with pytest.raises(ShapeError, match=r"aten._foreach_add.List: at index 2: .*cuda:0.*cpu"):
        group(aten._foreach_add.List, [T(3), G(3), G(3)], [T(3), G(3), T(3)])


@pytest.mark.parametrize("lists", [([], []), ([G(3)], [G(3), G(3)])])
def test_empty_and_unequal_lists_are_refused(lists):
    with pytest.raises(ShapeError):
        group(aten._foreach_add.List, *lists)


def test_a_fused_step_that_fails_whole_works_group_by_group():
    members, options = [G(3), G(3, device=GPU1), T(3)], {"lr": T(), "momentum": 0.0, **SGD}
    with pytest.raises(ShapeError, match=r"self\[1\] is on cuda:1"):
        infer(aten._fused_sgd_.tensor_lr, members, members, [], **options)
    for op in (aten._fused_sgd_.tensor_lr, aten._fused_sgd.tensor_lr):
        assert [part.fast for part in group(op, members, members, [], **options)] == [True, True, False]


def test_a_call_that_works_only_whole_is_not_refused():
    first, _ = group(aten._foreach_add.Tensor, [G(3), G(3, dtype=f16)], T())
    assert not first.fast
    assert first.reason.startswith("eager refuses this group on its own")
    with pytest.raises(ShapeError, match="other is on cpu"):
        group(aten._foreach_add.Tensor, [G(3)], T())


def test_real_tensors_keywords_and_out_forms():
    assert [part.indices for part in group(aten._foreach_neg, self=[torch.ones(2), torch.ones(2).long()])] == [[0], [1]]
    assert group(aten._foreach_add.Scalar_out, [G(3)], 1, out=[G(3)])[0].fast


@pytest.mark.parametrize("op", [aten.add.Tensor, aten._foreach_add, "_foreach_neg"])
def test_other_ops_are_a_type_error(op):
    with pytest.raises(TypeError):
        group(op, [G(3)])


def parameters(count, distinct):
    return [G(index % distinct + 1, 8, dtype=(f32, f16)[index % 2]) for index in range(count)]


@pytest.mark.parametrize("distinct", [10, 10_000])
def test_ten_times_the_tensors_take_at_most_twelve_times_the_calls(distinct):
    def calls(members):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            group(aten._foreach_add.List, members, members)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(parameters(10_000, distinct)) <= 12 * calls(parameters(1_000, distinct))


def test_ten_times_the_tensors_take_at_most_twelve_times_as_long():
    def seconds(members, repeats):
        gc.collect()
        start = time.process_time()
        for _ in range(repeats):
            group(aten._foreach_add.List, members, members)
        return (time.process_time() - start) / repeats

    few, many = parameters(1_000, 10), parameters(10_000, 10)
    # A busy machine can slow either side of one try, but a quadratic step would show in all of them.
    assert any(seconds(many, 1) <= 12 * seconds(few, 10) for _ in range(5))
