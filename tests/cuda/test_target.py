"""Naming a GPU."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import meta_kernels
from meta_kernels import ShapeError, Target, TensorSpec, trace
from meta_kernels.authoring import current_target
from meta_kernels.core.target import GPUS
from symbolic import Dim

B = Dim("B")


def attend(x):
    return F.scaled_dot_product_attention(x, x, x)


def heads(batch):
    return TensorSpec((batch, 2, 4, 8), torch.float16, "cuda")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(name, name) for name in GPUS],
        *[(gpu.name, name) for name, gpu in GPUS.items()],
        *[(typed, "H100") for typed in ("h100", " H100 ", "sm_90", "sm90a", "9.0", "H100-SXM5-80GB", "h100_80g")],
        ("a100 40gb", "A100-40GB"),
        ("A100-80GB", "A100"),
        ("sm_80", "A100"),
        ("sm_100", "B200"),
        *[(typed, "RTX4090") for typed in ("RTX 4090", "4090", "rtx_4090 24GB")],
        *[(typed, "H100-PCIe") for typed in ("H100 PCIe", "H100-80GB-PCIe")],
        ("A100-PCIE-40GB", "A100-40GB"),
        ("NVIDIA A100 80GB PCIe", "A100"),
        ("A6000", "RTX-A6000"),
        ("sm_103", "B300"),
        ("12.0", "RTX5090"),
    ],
)
def test_names_as_people_type_them(typed, meant):
    with meta_kernels.target(typed) as gpu:
        assert gpu is GPUS[meant]
        assert current_target().name == gpu.name


@pytest.mark.parametrize("typed", ["V100", "", "H100-40GB", "sm_61", "RTX 6000"])
def test_an_unknown_name_lists_the_known_ones(typed):
    with pytest.raises(ValueError, match=", ".join(GPUS)):
        meta_kernels.target(typed)


@pytest.mark.parametrize("fields", [{"capability": 90}, {"capability": (6, 1)}, {"memory": 0}, {"name": (9, 0)}])
def test_a_target_of_ones_own_is_checked(fields):
    with pytest.raises((TypeError, ValueError), match=next(iter(fields))):
        Target(**fields)


def test_targets_nest_and_are_left_on_an_error():
    own = Target("RTX 4090", [8, 9], 24e9)
    with meta_kernels.target(own):
        with pytest.raises(KeyError), meta_kernels.target("T4"):
            raise KeyError
        assert (current_target().capability, current_target().memory) == ((8, 9), 24_000_000_000)
    assert current_target().capability == (8, 0)


def test_with_no_target_a_program_has_the_memory_of_an_a100():
    assert trace(attend, heads(B)).memory().capacity < GPUS["A100"].memory == current_target().memory
    assert not current_target().is_named


def test_a_report_traces_again_under_its_own_target():
    def program(x):
        return (attend(x).stride(1), current_target().name) if x.shape[0] > 3 else (attend(x).stride(1), seen())

    def seen():
        return current_target().name, torch.backends.cuda.flash_sdp_enabled()

    with meta_kernels.target("L40S"), sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        report = trace(program, heads(B))
    assert report.at({"B": 2}) == (8, ("NVIDIA L40S", False))
    assert torch.backends.cuda.flash_sdp_enabled()


def test_a_limit_is_an_error_at_known_sizes_and_a_condition_for_symbols():
    def flash(x):
        return torch.ops.aten._scaled_dot_product_flash_attention(x, x, x)[0]

    with pytest.raises(ShapeError, match="at most 65535"):
        trace(flash, heads(65536))
    with pytest.raises(ShapeError, match="at most 65535"):
        trace(flash, heads(B), hints={"B": 65536})
    report = trace(flash, heads(B))
    assert (list(map(str, report.limits)), report.requirements, report.guards) == (["B <= 65535"], (), ())
    assert report.holds({"B": 65535})
    assert not report.holds({"B": 65536})
    with pytest.raises(ShapeError, match="at most 65535"):
        report.at({"B": 65536})
    assert not trace(flash, heads(Dim("B", max=1000))).limits


def test_only_the_tightest_limits_are_listed():
    report = trace(lambda x: (attend(x), attend(torch.cat([x, x, x])), attend(torch.cat([x, x]))), heads(B))
    assert list(map(str, report.limits)) == ["B <= 21845"]
