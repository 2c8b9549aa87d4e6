import json

import pytest
import torch

from meta_kernels import TensorSpec, target, trace
from symbolic import dims
from tests.cli import models

STACK = "tests.cli.models:stack", "--input", "float32[B,256]"
TRAIN = (*STACK, "--gpu", "h100", "--train")
(B,) = dims("B")


def memory(run, *flags):
    result = run(*flags, "--json")
    assert result.status == 0, result.err
    return result.json["memory"]


def test_the_largest_batch_is_that_of_a_step_written_out(run):
    def steps(x):
        with torch.device("cuda"):
            model = models.stack()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(x)
            loss = loss.float().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    with target("H100"):
        want = trace(steps, TensorSpec((B, 256), device="cuda")).memory().largest("B", capacity="1GB")
    found = memory(run, *TRAIN, "--autocast", "bf16", "--largest", "B", "--capacity", "1GB")
    assert (found["largest"], found["fits"]) == ({"B": want}, True)


def test_what_does_not_fit_fails(run):
    result = run(*TRAIN, "--at", "B=1_000_000", "--capacity", "1 GiB")
    assert result.status == 1 and "out of memory" in result.err and result.out.startswith("It does not fit")


def test_a_fit_on_the_cpu_names_no_gpu(run):
    assert run(*STACK, "--at", "B=1", "--capacity", "1GB").out.startswith("It fits on cpu at B=1")


def test_flags_that_save_memory_do(run):
    def by_kind(*flags):
        return memory(run, *TRAIN, "--at", "B=64k", *flags)["at"]["by_kind"]

    plain = by_kind()
    assert plain["optimizer state"] == 2 * plain["parameters"] == 8 * 4 * 257 * 256
    assert by_kind("--optimizer", "SGD:momentum=0.9")["optimizer state"] == plain["parameters"]
    amsgrad = by_kind("--optimizer", "torch.optim.Adam:betas=(0.9, 0.95),amsgrad")
    assert amsgrad["optimizer state"] == 3 * plain["parameters"]
    assert by_kind("--optimizer", "none")["optimizer state"] == 0
    assert by_kind("--checkpoint")["activations"] < 0.7 * plain["activations"]


def test_a_huge_model_is_built_without_memory(run):
    flags = "tests.cli.models:stack", "--arg", "32k", "--arg", "layers=100", "--input", "bf16[2,32k]", "--dtype", "bf16"
    assert memory(run, *flags, "--meta", "--no-grad")["at"]["by_kind"]["parameters"] == 200 * 32769 * 32768


def test_a_transformers_config(run, tmp_path):
    config = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 99}))
    document = run(tmp_path, "--arg", "num_hidden_layers=1", "--json").json
    assert document["outputs"]["items"]["logits"]["shape"] == ["B", "S", 99]
    assert [module["path"] for module in document["modules"] if module["class"] == "LlamaDecoderLayer"] == [
        "model.layers.0"
    ]
    assert "has no field layers" in run(tmp_path, "--arg", "layers=1").complaint
    assert "expected int" in run(tmp_path, "--arg", "num_hidden_layers=many").complaint


@pytest.mark.filterwarnings("error::FutureWarning")
def test_configs_of_other_kinds(run, tmp_path):
    config = {"model_type": "t5", "d_model": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2, "vocab_size": 99}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert run(tmp_path, "--json").json["outputs"]["items"]["last_hidden_state"]["shape"] == ["B", "S", 8]
    assert run(tmp_path, "--train", "--checkpoint").status == 0


def test_the_page_draws_memory(run, tmp_path):
    assert run(*TRAIN, "--largest", "B", "--html", tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 2 and all(words in page for words in ("peak ", "capacity ", "optimizer state"))


def test_dynamic_shapes_are_printed_as_python(run):
    result = run(*STACK, "--dynamic-shapes")
    assert result.status == 0 and 'Dim("B"' in result.out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpu voodoo", "H100"),
        ("--gpu h100 --device cpu", "on a GPU"),
        ("--largest S", "no input has a dimension S"),
        ("--largest B --at B=2", "gives it a size"),
        ("--largest B", "give --gpu or --capacity"),
        ("--at B=2 --capacity lots", "not an amount of memory"),
        ("--train --optimizer lion", "adamw"),
        ("--train --optimizer sgd:speed=1", "speed"),
        ("--train --optimizer sgd:lr=-1", "learning rate"),
        ("--train --optimizer adam:fused,foreach", "foreach"),
        ("--train --optimizer lbfgs", "closure"),
        ("--gpu 4080", "--gpu sm_89 --capacity"),
        ("--autocast int8", "fp16 or bf16"),
        ("--checkpoint", "go with --train"),
        ("--arg depth=3", "do not fit"),
    ],
)
def test_bad_usage(run, flags, cause):
    assert cause in run(*STACK, *flags.split()).complaint


def test_one_rank_of_a_sharded_job(run):
    document = run(*TRAIN, "--world-size", 4, "--shard", "FSDP", "--at", "B=8", "--json").json
    whole = 4 * 4 * 257 * 256
    assert document["memory"]["at"]["by_kind"]["optimizer state"] == 2 * whole // 4
    scattered = [call["bytes"] for call in document["collectives"] if call["kind"] == "reduce_scatter"]
    assert sum(scattered) == 2 * whole and not torch.distributed.is_initialized()
    assert "no tp_plan" in run(*TRAIN, "--world-size", 4, "--shard", "tp").complaint


def test_a_subclass_shows_its_class_and_what_it_holds(run):
    flags = "tests.cli.models:sharded_rows", "--input", "float32[B,8]", "--world-size", 2
    outputs = run(*flags, "--json").json["outputs"]
    assert (outputs["class"], outputs["shape"], outputs["inner"]["_local_tensor"]["shape"]) == (
        "DTensor",
        ["2*B", 8],
        ["B", 8],
    )
    assert "DTensor(float32[2*B, 8], S(0))" in run(*flags).out
