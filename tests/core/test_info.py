import pytest
import torch

from meta_kernels import TensorSpec, rule, trace
from meta_kernels.core import describe
from meta_kernels.core.info import info_of
from meta_kernels.distributed import fake_world


def test_a_name_must_be_an_ops():
    for state in (lambda: describe("cumsun", waits=True), lambda: describe("cumsun.*"), lambda: rule("sum.dims")):
        with pytest.raises(ValueError, match="torch has no op named aten::"):
            state()


def test_a_field_must_exist_and_is_stated_once():
    with pytest.raises(TypeError, match="autocats"):
        describe("cumsum", autocats="lower")
    with pytest.raises(ValueError, match="aten::cumsum already has its autocast"):
        describe("cumsum", autocast="lower")


def test_a_star_reaches_every_overload_and_the_form_in_place():
    plain, out, in_place = map(info_of, ("aten::cumsum", "aten::cumsum.out", "aten::cumsum_"))
    assert plain.scratch is out.scratch is in_place.scratch is not None
    assert (plain.autocast, out.autocast) == ("float32 result", None)


@pytest.mark.skipif(not hasattr(torch.ops._c10d_functional, "wait_tensors"), reason="this release lacks the op")
def test_waiting_for_a_list_makes_no_copy():
    def wait(x, y):
        return torch.ops._c10d_functional.wait_tensors([x, y])

    x = TensorSpec((1000,), device="cuda")
    with fake_world(2):
        assert trace(wait, x, x).memory().at({}).requested == 8000
