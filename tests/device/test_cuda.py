import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from meta_kernels import ShapeError, Undecided, trace
from meta_kernels.device.composites.autocast import POLICIES
from symbolic import dims
from tests.device import cuda_families
from tests.device.cuda_programs import PROGRAMS, RECORDED, described, eager_results
from tests.harness import T, f16
from tests.models import FAMILIES

B, S = dims("B S")
RESULTS = json.loads(RECORDED.read_text())["results"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_cuda_code_gives_the_recorded_results(name):
    assert described(trace(PROGRAMS[name], T(2, 6, 16, device="cuda")).outputs) == RESULTS[name]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_recorded_results_are_the_devices():
    assert eager_results() == RESULTS


@pytest.mark.parametrize("name", cuda_families.NAMES)
def test_a_models_training_step_gives_the_recorded_results(name):
    step = cuda_families.mixed_precision_step(FAMILIES[name].build())
    report = trace(step, FAMILIES[name].specs("cuda"), device="cuda")
    sizes = {dim.name: cuda_families.SIZES[dim.name] for dim in report.dims}
    assert report.holds(sizes)
    assert "; ".join(described(report.at(sizes))) == json.loads(cuda_families.RECORDED.read_text())["results"][name]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", cuda_families.NAMES)
def test_a_models_recorded_results_are_the_devices(name):
    assert cuda_families.eager_result(name) == json.loads(cuda_families.RECORDED.read_text())["results"][name]


def test_autocast_lists_hold_every_op_that_torch_casts():
    casts = [
        n
        for n in torch._C._dispatch_get_all_op_names()
        if torch._C._dispatch_has_kernel_for_dispatch_key(n, "AutocastCUDA")
    ]
    assert {name for name in casts if name.startswith("aten::")} <= POLICIES.keys()


def test_a_mask_left_on_the_cpu_is_reported_where_it_is_used():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.mask = nn.Linear(8, 8), torch.ones(8)
            self.register_buffer("scale", torch.ones(8))

        def forward(self, x):
            x = self.linear(x) * self.scale
            return x * self.mask

    with pytest.raises(ShapeError, match=r"(?s)is on cuda:0 and other is on cpu.*return x \* self.mask"):
        trace(Masked(), T(B, 8, device="cuda"), device="cuda")


def test_cudas_kernels_are_chosen_forward_and_backward():
    def fn(x):
        model = nn.Sequential(nn.BatchNorm2d(4), nn.Dropout(0.1)).cuda()
        y = model(x)
        F.scaled_dot_product_attention(y, y, y).sum().backward()

    report = trace(fn, T(B, 4, S, 8, dtype=f16, device="cuda"))
    wanted = ("cudnn_batch_norm", "native_dropout", "_scaled_dot_product_flash_attention")
    assert {f"aten.{op}{form}" for op in wanted for form in ("", "_backward")} <= {
        step.origin.op for step in report.steps
    }


def test_gradient_scaling():
    def step(x):
        model, scaler = nn.Linear(8, 2).cuda(), torch.amp.GradScaler()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        with torch.autocast("cuda"):
            loss = model(x).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return model.weight.grad

    assert trace(step, T(B, 8, device="cuda")).outputs == T(2, 8, device="cuda")


def test_gradient_scaling_branches_on_values_unless_the_optimizer_is_fused():
    def step(x):
        model, scaler = nn.Linear(8, 2).cuda(), torch.amp.GradScaler()
        scaler.scale(model(x).sum()).backward()
        scaler.step(torch.optim.SGD(model.parameters()))

    with pytest.raises(Undecided, match=r"(?s)a test of a float.*scaler\.step\(torch.*typical_values") as caught:
        trace(step, T(B, 8, device="cuda"))
    assert "torch._check" not in str(caught.value)


def test_recurrent_layers_are_cast_to_float16_whatever_the_dtype_asked_for():
    def step(x):
        model = nn.LSTM(8, 4).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            output = model(x)[0]
        output.sum().backward()
        return output.dtype, model.weight_ih_l0.grad

    report = trace(step, T(S, B, 8, device="cuda"))
    assert (report.outputs, report.guards) == ((f16, T(16, 8, device="cuda")), ())
