import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, UnsupportedOp, has_rule, infer, rule
from symbolic import dims
from tests.harness import T, f16, f64, i64

aten = torch.ops.aten
B, S = dims("B S")


@pytest.fixture
def library():
    with torch.library._scoped_library("test_dispatch", "DEF") as found:
        yield found


def test_arguments_by_name_and_real_tensors():
    assert infer(aten.sum.dim_IntList, self=torch.ones(2, 3), dim=[1], dtype=f64) == T(2, dtype=f64)


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((T(2),), {}, "'dim' is missing"),
        ((T(2), "0"), {}, "'dim' must be int"),
        ((T(2), 0, 0), {}, "at most 2"),
        ((T(2), 0), {"axis": 0}, "unknown argument 'axis'"),
    ],
)
def test_bad_arguments(args, kwargs, words):
    with pytest.raises(ShapeError, match=words):
        infer(aten.unsqueeze.default, *args, **kwargs)


def test_what_is_not_one_op_is_refused():
    with pytest.raises(TypeError, match="several overloads"):
        infer(aten.add, T(2), T(2))
    with pytest.raises(TypeError, match="expected an op"):
        infer(torch.add, T(2), T(2))


def test_the_default_dtype_is_read_on_each_call():
    torch.set_default_dtype(f64)
    try:
        assert infer(aten.sin.default, T(2, dtype=i64)).dtype is f64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_composite_keeps_its_symbols_and_device():
    assert infer(aten.outer.default, T(B, device="cuda:1"), T(S, device="cuda:1")) == T(B, S, device="cuda:1")


def test_a_composite_is_not_cast_by_the_callers_autocast():
    with torch.autocast("cpu"):
        assert infer(aten.linalg_vecdot.default, T(B, 3), T(B, 3)) == T(B)


def test_sparse_is_out_of_scope():
    with pytest.raises(UnsupportedOp, match="out of scope"):
        infer(aten._to_sparse.default, T(2, 2))
    with pytest.raises(UnsupportedOp, match="out of scope"):
        infer(aten.zeros.default, [2], layout=torch.sparse_coo)


def test_a_custom_op_without_a_rule_says_how_to_add_one(library):
    library.define("bare(Tensor x) -> Tensor")
    assert not has_rule(torch.ops.test_dispatch.bare.default)
    with pytest.raises(UnsupportedOp, match=r"@meta_kernels\.rule.*register_fake"):
        infer(torch.ops.test_dispatch.bare.default, T(2))


def test_a_custom_rule_comes_before_the_fake_and_cannot_be_repeated(library):
    library.define("ruled(Tensor x, *, int times=2) -> Tensor")
    op = torch.ops.test_dispatch.ruled.default
    torch.library.register_fake(op, lambda x, *, times=2: x.new_empty(0), lib=library)
    assert infer(op, T(S)) == T(0)

    @rule(op)
    def ruled(x, *, times):
        return TensorSpec((times * x.shape[0],), x.dtype, x.device)

    assert infer(op, T(S), times=3) == T(3 * S)
    with pytest.raises(ValueError, match="already has a rule"):
        rule(op)(ruled)


def test_an_authors_fake_sees_cuda_symbols_and_dynamic_sizes(library):
    library.define("faked(Tensor x) -> (Tensor, Tensor)")
    op = torch.ops.test_dispatch.faked.default

    @torch.library.register_fake(op, lib=library)
    def fake(x):
        torch._check(x.dim() == 2, lambda: "needs a matrix")
        count = torch.library.get_ctx().new_dynamic_size(max=9)
        return torch.empty(x.shape[0] * 2, dtype=f16 if x.is_cuda else f64, device=x.device), x.new_empty(count)

    doubled, found = infer(op, T(B, S, device="cuda"))
    assert doubled == T(2 * B, dtype=f16, device="cuda")
    assert (found.shape[0].min, found.shape[0].max) == (0, 9)
    with pytest.raises(ShapeError, match="needs a matrix"):
        infer(op, T(B))
