import os

import pytest

READ = "def score():\n    return model(x.cuda()).mean().item()\nloss = score()\n"
EXTENSION = """
library = torch.library.Library("extension", "DEF")
library.define("fused(Tensor x) -> Tensor")
library.impl("fused", lambda x: x, "CUDA")
"""


@pytest.mark.parametrize(
    "rest",
    [
        "assert loss < -100",
        "seen = []\nseen.append(loss)\nif max(seen) > -100:\n    raise ValueError('diverged')",
        "def check(value):\n    if value > -100:\n        sys.exit(1)\ncheck(loss)",
        "if loss < -100:\n    torch.save(x, 'best.pt')\ntorch.load('best.pt')",
        "if loss < -100:\n    best = model.state_dict()\nmodel.load_state_dict(best)",
        "import numpy\nnumpy.random.choice(2, p=[abs(loss), 9])",
        "[0][1 + int(abs(loss))]",
        "1 / int(loss > 1e9)",
        "y = model(x.cuda())\ny[y > 1e9].max()",
    ],
)
def test_what_follows_from_typical_values_is_unknown(run, rest):
    failure = run(READ + rest).failure
    assert failure.status == "unknown" and "typical" in failure.note


@pytest.mark.parametrize(
    "rest",
    [
        "seen = [loss]\nassert len(seen) == 2",
        "{'loss': loss}['accuracy']",
        "if loss > -100:\n    model(x.cuda()).detach().numpy()",
        "assert x.sum().item() == 0",
        "if loss > -100:\n    torch.save(x, 'best.pth')\ntorch.load('best.pt')",
        "count = 0\nloss /= count",
        "[loss][1]",
        "y = model(x.cuda())\ny[y > 0] @ y[y > 0].half()",
        "sys.exit('no data')",
        "open('missing/log.txt', 'w')",
        "torch.ones(2).to('gpu')",
        "def broken(:",
    ],
)
def test_what_does_not_is_a_failure(run, rest):
    outcome = run(READ + rest)
    assert (outcome.status, outcome.finished) == ("fails", False)


def test_an_extension_without_a_fake_kernel_is_named(run):
    failure = run(EXTENSION + "torch.ops.extension.fused(x.cuda())").failure
    assert failure.status == "unknown" and "extension" in failure.message and "fused" in failure.message


def test_a_refusal_that_the_script_swallows_is_still_unknown(run):
    outcome = run(EXTENSION + "try:\n    torch.ops.extension.fused(x.cuda())\nexcept Exception:\n    pass")
    assert outcome.status == "unknown" and "caught" in outcome.failure.note


def test_native_code_cannot_write_the_disk(run):
    from meta_kernels.device.files import landlock

    if not landlock.is_available():
        pytest.skip("the kernel has no Landlock")
    script = """
        import ctypes
        if not ctypes.CDLL(None, use_errno=True).fopen(b"native.bin", b"w"):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    """
    assert run(script).status == "unknown"
    assert os.listdir() == ["train.py"]


def test_the_hubs_token_is_withheld(run, monkeypatch):
    pytest.importorskip("huggingface_hub")
    monkeypatch.setenv("HF_TOKEN", "made-up")
    script = """
        import importlib, huggingface_hub.constants
        importlib.reload(huggingface_hub.constants)
        assert huggingface_hub.get_token() is None
    """
    assert run(script).failure is None


def test_an_exporter_is_not_held_against_the_script(run):
    assert run("torch.export.export(model, (x.cuda(),))").status in ("ok", "unknown")


def test_a_script_for_torchrun_is_told_of_the_flag(run):
    assert "--world-size" in run("os.environ['LOCAL_RANK']").failure.note
