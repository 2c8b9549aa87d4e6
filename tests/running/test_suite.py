"""`pytest --virtual-gpu` and its marker. Each inner test is named for the outcome that it must have."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CONFTEST = "import torch\nassert torch.cuda.is_available()"
WITH_FLAG = """
import contextlib, copy, gc, io, logging, multiprocessing, pickle, sys, threading, unittest, warnings
import pytest, torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

def unknown():
    return nn.Linear(3, 2).cuda()(torch.ones(3, device="cuda"))

def test_passed_shapes():
    assert nn.Linear(8, 4096).cuda()(torch.randn(2**20, 8, device="cuda")).shape == (2**20, 4096)
    assert torch.cuda.get_device_capability() == (9, 0)

def test_failed_devices():
    torch.randn(3, device="cuda") + torch.randn(3)

def test_failed_though_it_shows_unknown_values():
    print(y := unknown())
    assert y.shape == (3,), f"it is {y}"

def test_passed_text():
    print(f"it is {unknown()}", flush=True)
    assert repr(torch.arange(2).cuda()) == "tensor([0, 1], device='cuda:0')"

@pytest.mark.parametrize("show", [repr, "{}".format, logging.error, lambda x: f"{x[0]}"])
def test_skipped_text(show):
    assert "nan" not in str(show(unknown().detach() * torch.nan)), "a message"

def test_skipped_sparse_text():
    str(torch.sparse_coo_tensor([[0, 1]], unknown().detach(), (2,), check_invariants=False))

def test_skipped_text_that_is_captured(capsys):
    print(unknown())

def test_skipped_text_that_is_redirected():
    with contextlib.redirect_stdout(io.StringIO()):
        print(unknown())

def test_passed_class():
    assert type(unknown()) is torch.Tensor

def test_skipped_class():
    import builtins
    assert builtins.type(unknown()) is torch.Tensor

def test_skipped_size_of_a_pickle():
    assert len(pickle.dumps(torch.rand(9999, device="cuda"))) > 9999

def test_skipped_equal_pickles():
    assert pickle.dumps(unknown().detach()) == pickle.dumps(unknown().detach())

def test_skipped_equal_safetensors():
    from safetensors.torch import save
    assert save({"x": unknown().detach()}) == save({"x": unknown().detach()})

def test_passed_trusting_a_checkpoint(tmp_path):
    torch.save(nn.Linear(64, 64).cuda().state_dict(), tmp_path / "model.pt")
    assert (tmp_path / "model.pt").exists()

@pytest.mark.filterwarnings("ignore")
def test_passed_lazy_modules():
    for layer in (nn.LazyBatchNorm1d().cuda(), nn.LazyLinear(4, device="meta")):
        assert layer(torch.ones(2, 4, device=layer.weight.device)).shape == (2, 4)

def test_passed_trusting_pickles_that_are_loaded_or_known():
    assert pickle.loads(pickle.dumps(unknown().detach())).is_cuda and copy.copy(unknown().detach()).is_cuda
    assert pickle.dumps(torch.ones(2).cuda()) != pickle.dumps(torch.zeros(2).cuda())

def test_skipped_offset():
    torch.randn(2**26, device="cuda", generator=(generator := torch.Generator("cuda")))
    assert generator.get_offset() > 4

def test_passed_state_of_a_generator():
    torch.randn(2, device="cuda", generator=(generator := torch.Generator("cuda")))
    assert torch.equal(generator.clone_state().get_state(), generator.get_state())
    assert generator.manual_seed(0).get_offset() == 0

def test_skipped_warning_as_an_error():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        unknown()[:1].std()

@pytest.mark.filterwarnings("error")
def test_skipped_warning_under_a_marker():
    unknown()[:1].std()

def test_skipped_no_warning_recorded(recwarn):
    unknown()[:1].std()
    assert not recwarn

def test_passed_trusting_that_only_torchs_python_warns():
    with pytest.warns(UserWarning, match="Implicit dimension"):
        F.softmax(unknown())

@pytest.mark.parametrize("check", [
    lambda x: torch._assert_async(x[0] > 0), lambda x: torch.distributions.Normal(x, x, validate_args=True),
])
def test_skipped_assertion(check):
    check(unknown())

def test_passed_assertion_on_known_values():
    torch._assert_async(torch.ones(1).cuda())

def test_passed_trusting_a_matrix():
    torch.linalg.inv(torch.eye(2).cuda())
    torch.linalg.inv(unknown().expand(2, 2))

@pytest.fixture(scope="module")
def looked_up():
    return F.embedding(torch.randint(9, (3,), device="cuda"), torch.ones(2, 2).cuda())

@pytest.mark.parametrize("again", [1, 2])
def test_passed_trusting_an_index(looked_up, again):
    assert looked_up.shape == (3, 2)

@pytest.mark.xfail(strict=True)
def test_skipped_though_what_it_trusts_should_fail():
    torch.linalg.cholesky(-unknown().abs().expand(2, 2))

class TestStrictSuite:
    pytestmark = pytest.mark.filterwarnings("error")

    def test_passed_trusting_kernels_not_to_warn(self):
        unknown()

    def test_skipped_warning_that_is_expected(self):
        with pytest.raises(UserWarning):
            unknown()[:1].std()

    def test_failed_no_error(self):
        with pytest.raises(ValueError):
            unknown()

    def test_passed_on_the_cpu(self):
        torch.ones(2).std()

def test_skipped_write_to_a_real_subclass():
    (memory := torch.zeros(2)).as_subclass(type("Mapped", (torch.Tensor,), {})).copy_(torch.ones(2).cuda())
    assert memory.all()

def test_skipped_with_a_full_gpu():
    gc.disable()
    kept = torch.empty(2**34, device="cuda")
    kept[0].item()

def test_passed_after_it():
    allocated = torch.cuda.memory_allocated()
    gc.enable()
    assert allocated < 2**34

def test_skipped_before_numpy_could_see():
    array = (buffer := torch.zeros(2)).numpy()
    buffer.copy_(unknown().detach())
    assert array.any()

def test_skipped_at_its_line():
    assert unknown().sum().item() > 0  # here

def test_passed_real_data():
    torch.testing.assert_close(torch.arange(3.0).cuda() * 2, torch.tensor([0.0, 2, 4], device="cuda"))

def test_failed_real_data():
    torch.testing.assert_close((torch.arange(3.0).cuda() * 2).cpu(), torch.ones(3))

@pytest.mark.parametrize("read", [
    lambda x: torch.testing.assert_close(x, x), lambda x: x.tolist(), lambda x: x.detach().cpu().numpy(),
    lambda x: x[x > 0], lambda x: torch.equal(x, x), lambda x: torch.zeros(2).copy_(x.detach()).nonzero(),
    lambda x: torch.rand(1, device="cuda").item(), lambda x: torch.empty(1, device="cuda").item(),
    lambda x: torch.cuda.temperature(), lambda x: torch.tensor([x[0], x[1]]).tolist(),
    lambda x: torch.testing.assert_close(torch.zeros(2).copy_(x.detach()), torch.zeros(2)),
])
def test_skipped_even_if_caught(read):
    try:
        read(unknown())
    except (pytest.skip.Exception, NotImplementedError):
        pass

def test_skipped_inside_raises():
    with pytest.raises(RuntimeError):
        torch.cuda.temperature()

@pytest.mark.filterwarnings("ignore")
def test_skipped_in_a_thread():
    (thread := threading.Thread(target=lambda: unknown().tolist())).start()
    thread.join()

@pytest.mark.xfail(strict=True)
def test_skipped_though_expected_to_fail():
    torch.cuda.temperature()

def test_skipped_time():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in "ab")
    start.record(), end.record()
    assert start.elapsed_time(end) < 1

def test_passed_class_of_error():
    with pytest.raises(IndexError) as caught:
        torch.ones(3, device="cuda").sum(4)
    assert caught.type is IndexError
    with pytest.raises(RuntimeError, match="on the same device"):
        torch.ones(3, device="cuda") + torch.ones(3)
    with pytest.raises(RuntimeError, match="device-side assert"):
        F.embedding(torch.tensor([7]).cuda(), torch.ones(2, 2).cuda()).cpu()

def test_failed_class_of_error():
    with pytest.raises(RuntimeError):
        torch.ones(3, device="cuda").sum(4)

@pytest.mark.parametrize("words", ["Dimension", "sum", "nonsense"])
def test_skipped_words(words):
    with pytest.raises(IndexError, match=words):
        torch.ones(3, device="cuda").sum(4)

def test_skipped_rest_of_the_words():
    with pytest.raises(RuntimeError, match="at least two devices"):
        torch.ones(3, device="cuda") + torch.ones(3)

def test_skipped_unchecked_values():
    with pytest.raises(RuntimeError):
        torch.linalg.cholesky(unknown().expand(2, 2))

def test_skipped_values_that_the_kernel_refuses():
    torch.linalg.cholesky(-torch.eye(2, device="cuda"))

def test_passed_values_that_it_takes():
    assert torch.linalg.cholesky(torch.eye(2, device="cuda") * 4)[0, 0] == 2

def test_failed_no_error():
    with pytest.raises(RuntimeError):
        unknown()

def test_passed_on_the_cpu(tmp_path):
    model, x = nn.Sequential(nn.LazyLinear(300), nn.Linear(300, 1)), torch.randn(64, 4)
    first, optimizer = F.mse_loss(model(x), x[:, :1]).item(), torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(30):
        optimizer.zero_grad()
        (loss := F.mse_loss(model(x), x[:, :1])).backward()
        optimizer.step()
    assert loss < first / 2 and type(model[1].weight) is nn.Parameter
    assert nn.init.trunc_normal_(torch.empty(999), a=0, b=1).min() >= 0
    torch.save(model.state_dict(), tmp_path / "model.pt")
    torch.testing.assert_close(torch.load(tmp_path / "model.pt"), copy.deepcopy(model).state_dict())

def test_passed_torchs_tools_on_the_cpu():
    from torch.testing._internal.two_tensor import TwoTensor
    from torch.utils.flop_counter import FlopCounterMode

    model, x = nn.Linear(4, 2), torch.randn(3, 4)
    with FlopCounterMode(display=False) as counter:
        y = model(x)
    assert counter.get_total_flops() == 48 and torch.equal((TwoTensor(x, -x) + 1).b, 1 - x)
    assert torch.equal(torch.export.export(model, (x,)).module()(x), y)
    assert torch.autograd.gradcheck(torch.sin, x.double().requires_grad_())

def test_skipped_export_from_the_gpu():
    torch.export.export(nn.Linear(2, 2).cuda(), (torch.ones(2).cuda(),))

def test_skipped_storage():
    torch.UntypedStorage(4, device="cuda")

@pytest.mark.filterwarnings("ignore")
def test_skipped_in_a_fork():
    x = unknown().cpu()
    (child := multiprocessing.get_context("fork").Process(target=x.tolist)).start()
    child.join()
    assert child.exitcode == 0

def test_skipped_after_a_spawn():
    (child := multiprocessing.get_context("spawn").Process(target=sys.exit, args=(1,))).start()
    child.join()
    assert child.exitcode == 0

def test_passed_the_drivers_words():
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1).cuda(5)

def test_skipped_compiler():
    graphs = []
    torch.compile(lambda x: x + 1, backend=lambda graph, inputs: graphs.append(graph) or graph)(torch.ones(1))
    assert graphs

COMPILED = torch.compile(lambda x: print(1), fullgraph=True)

def test_skipped_though_nothing_fails_without_the_compiler():
    COMPILED(unknown())

def test_skipped_anomaly():
    with torch.autograd.set_detect_anomaly(True):
        (unknown() * torch.nan).sum().backward()

def test_passed_control_flow():
    assert torch.cond(unknown().sum() > 0, torch.sin, torch.cos, (unknown().detach(),)).shape == (2,)

def test_failed_where_the_compiler_is_disabled():
    torch.optim.SGD(nn.Linear(2, 2).parameters()).zero_grad()
    assert torch.compiler.disable(unknown)().shape == (3,)

def test_failed_on_the_cpu():
    torch.testing.assert_close(nn.Linear(2, 2).weight, nn.Linear(2, 2).weight)

def test_passed_a_moved_module_keeps_its_parameters_and_frees_them():
    gc.collect()
    model, before, seen = nn.Linear(1024, 1024, bias=False), torch.cuda.memory_allocated(), []
    model(torch.ones(1024)).sum().backward()
    (weight := model.weight).register_hook(lambda grad: seen.append(grad.device.type))
    assert model.cuda().weight is weight and weight.grad.is_cuda and isinstance(weight, nn.Parameter)
    assert torch.cuda.memory_allocated() - before == 8 << 20
    weight.sum().backward()
    del model, weight
    assert seen == ["cuda"] and torch.cuda.memory_allocated() == before

def test_passed_out_of_memory():
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        torch.empty(2**36, device="cuda")

@pytest.fixture(scope="module")
def shared():
    return torch.zeros(1, device="cuda")

@pytest.mark.parametrize("count", [1, 2])
def test_passed_wide_fixture(shared, count):
    assert shared.add_(1).item() == count

@pytest.fixture(scope="module", params=[Exception, ()])
def spoilt(request):
    try:
        return torch.cuda.temperature()
    except request.param:
        return 0

@pytest.mark.parametrize("again", [1, 2])
def test_skipped_wide_fixture(spoilt, again):
    assert spoilt == 0

@pytest.mark.virtual_gpu("T4", count=2)
def test_passed_marker_wins():
    assert (torch.cuda.device_count(), torch.cuda.get_device_capability()) == (2, (7, 5))

class Cases(unittest.TestCase):
    def test_passed(self):
        with self.assertRaises(RuntimeError):
            unknown() @ torch.ones(5, device="cuda")

    def test_failed(self):
        self.assertEqual(unknown().shape, (3,))

    def test_skipped(self):
        self.assertGreater(unknown()[0], 0)

    def test_skipped_words(self):
        with self.assertRaisesRegex(RuntimeError, "size"):
            unknown() @ torch.ones(5, device="cuda")
"""
WITH_MARKER = """
import pytest, torch

IS_AVAILABLE = torch.cuda.is_available

@pytest.fixture(scope="module")
def model():
    return torch.nn.Linear(2, 3).cuda()

@pytest.mark.virtual_gpu
def test_passed_first(model):
    assert "A100" in torch.cuda.get_device_name() and model.weight.is_cuda

def test_passed_unmarked():
    assert torch.cuda.is_available is IS_AVAILABLE

@pytest.mark.virtual_gpu("A100")
def test_passed_again(model):
    assert model(torch.ones(2).cuda()).shape == (3,)

@pytest.mark.virtual_gpu(capacity="1GB")
def test_failed_too_large():
    torch.ones(2**30, device="cuda")

@pytest.mark.virtual_gpu("Voodoo")
def test_error_name():
    pass
"""


def run_pytest(folder, files, *flags):
    for name, text in files.items():
        (folder / name).write_text(text)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "meta_kernels.pytest_plugin", "--tb=short", "-vrs", *flags]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def assert_named_outcomes(text, source):
    found = re.findall(r"::test_([a-z]+)(\S*) ([A-Z]+)", text)
    assert len(found) >= source.count("def test_"), text
    assert not [each for each in found if each[0] != each[2].lower()], text


def test_the_flag(tmp_path):
    module = "import torch\nLIMIT = torch.rand(1, device='cuda').item()\ndef test_never(): pass"
    files = {"conftest.py": CONFTEST, "test_it.py": WITH_FLAG, "test_module.py": module}
    text = run_pytest(tmp_path, files, "--virtual-gpu", "H100")
    assert_named_outcomes(text, WITH_FLAG)
    line = WITH_FLAG.partition("# here")[0].count("\n") + 1
    assert f"test_it.py:{line}: virtual GPU: the test needs values" in text and "test_module.py:2: virtual GPU" in text
    assert "virtual GPU: the virtual GPU has no torch.cuda.temperature" in text
    listed = re.findall(r"^  test_it.py::(\S+)$", text, re.MULTILINE)
    assert "5 passing tests rest on unchecked" in text and "2 passing tests rest on kernels not warning" in text
    assert len(listed) == 7 and all("trusting" in name for name in listed), text


def test_the_marker(tmp_path):
    text = run_pytest(tmp_path, {"test_it.py": WITH_MARKER}, "--strict-markers")
    assert_named_outcomes(text, WITH_MARKER)
    assert "bad virtual_gpu marker: no GPU is known as 'Voodoo'" in text


def test_workers_of_xdist_have_the_gpus(tmp_path):
    pytest.importorskip("xdist")
    source = "import torch\ndef test_a(): torch.rand(1, 1, device=1).inverse()\n"
    source += "def test_b(): torch.rand(1, device='cuda').item()"
    flags = "-p xdist.plugin -n 1 --virtual-gpu H100 --virtual-gpu-count 2 -q -rP".split()  # noqa: SIM905
    text = run_pytest(tmp_path, {"conftest.py": CONFTEST, "test_it.py": source}, *flags)
    assert "1 passed, 1 skipped" in text and "1 passing test rests on" in text and "the matrix is invertible" in text
