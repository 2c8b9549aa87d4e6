import sys
from pathlib import Path

import pytest

MODELS = "tests.cli.models"


def test_a_factory_on_cuda(run):
    result = run(f"{MODELS}:build", "--input", "int64[B,S]@cuda", "--device", "cuda", "--json")
    assert (result.status, result.err) == (0, "building\n")
    assert [result.json["outputs"][key] for key in ("shape", "device")] == [["B", "S", 5], "cuda:0"]


def test_inputs_follow_the_device_unless_they_name_one(run):
    flags = f"{MODELS}:Tagger", "--device", "cuda", "--input", "int64[B,S]", "--input"
    assert run(*flags, "mask=bool[B,S]").status == 0
    result = run(*flags, "mask=bool[B,S]@cpu")
    assert result.status == 1
    assert "x * mask[..., None]" in result.out


def test_a_module_is_traced_as_it_is(run):
    assert run(f"{MODELS}:ready", "--input", "float32[2*B+1,8]", "--json").json["outputs"]["shape"] == ["2*B + 1", 2]


@pytest.mark.parametrize(
    ("flags", "guard"),
    [("", "N >= 17"), ("--hint N=3", "N <= 16"), ("--at N=3", "N <= 16"), ("--input limit=4 --hint N=5", "N >= 5")],
)
def test_sizes_choose_the_path(run, flags, guard):
    document = run(f"{MODELS}:halve", "--input", "float32[N]", *flags.split(), "--json").json
    assert [item["condition"] for item in document["guards"]] == [guard]


def test_bounds_settle_a_branch(run):
    assert run(f"{MODELS}:halve", "--input", "float32[N]", "--dim", "N:..16", "--json").json["guards"] == []


@pytest.mark.parametrize(
    ("name", "status", "error"),
    [("checks", 1, "AssertionError"), ("branches_on_values", 3, "Undecided"), ("calls_opaque", 3, "UnsupportedOp")],
)
def test_exit_status(run, name, status, error):
    result = run(f"{MODELS}:{name}", "--input", "float32[B]", "--json")
    assert (result.status, result.json["error"]["type"]) == (status, error)
    assert "cli/models.py:" in result.json["error"]["message"]


def test_the_current_directory_and_files_are_importable(run, tmp_path, monkeypatch):
    (tmp_path / "nets").mkdir()
    (tmp_path / "local_net.py").write_text("def f(x):\n    return x.t()\n")
    (tmp_path / "nets" / "nested_net.py").write_text("from local_net import f\n")
    monkeypatch.chdir(tmp_path)
    for target in ("local_net:f", "nets/nested_net.py:f"):
        assert run(target, "--input", "int8[B,3]", "--json").json["outputs"]["shape"] == [3, "B"]
    del sys.modules["local_net"], sys.modules["nested_net"]


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("absent_package.net:build", "No module named 'absent_package'"),
        ("absent/net.py:build", "no such file"),
        (f"{MODELS}:absent", "has no absent"),
        (f"{MODELS}:broken", "raised OSError: no config"),
        (f"{MODELS}:number", "gives int"),
        (f"{MODELS}:Tagger", "missing a required argument: 'ids'"),
        (f"{MODELS}:ready --input int8[] --input int8[]", "too many positional"),
        (f"{MODELS}:ready --input int8[] --device gpu", "not a device"),
        (f"{MODELS}:ready --input int8[B] --dim s0=B", "name dimensions in --input"),
        ("", "name a .pt2 file"),
        ("net.py", "as in net.py:Net"),
        ("nets.Net", "package.module:name"),
        (str(Path(__file__).parent), "holds no config.json"),
        (f"{MODELS}:Taggr", "did you mean Tagger?"),
        (f"{MODELS}:Sized", "--arg flags do not fit"),
        (f"{MODELS}:Sized(8)", "with --arg"),
    ],
)
def test_bad_usage(run, argv, cause):
    assert cause in run(*argv.split()).complaint


def test_words_as_people_type_them(run):
    flags = "--input", "BF16[B, 4k]@CUDA", "--input", "flag=false", "--dim", "B:..2k", "--at", "B=1_024", "--json"
    document = run(f"{MODELS}:pick", *flags).json
    assert [document["at"]["outputs"][key] for key in ("dtype", "shape", "device")] == [
        "bfloat16",
        [1024, 4096],
        "cuda:0",
    ]
    assert [(dim["name"], dim["max"]) for dim in document["dims"]] == [("B", 2048)]


@pytest.mark.parametrize("flags", [(), ("--verify",)])
def test_an_exit_of_the_program_is_no_success(run, flags):
    assert run(f"{MODELS}:leaves", "--input", "float32[B]", *flags).status in (1, 3)


def test_the_page_does_not_replace_the_source(run):
    source = sys.modules[MODELS].__file__
    assert "would overwrite" in run(f"{MODELS}:ready", "--input", "float32[8]", "--html", source).complaint


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("json.py", "import dataclasses\n@dataclasses.dataclass\nclass C:\n    n: 'int'\nfrom torch import t as f\n"),
        ("net.v2.py", "from torch import t as f\n"),
        ("inner/net.py", "from ..shared import f\n"),
    ],
)
def test_a_file_is_imported_whatever_its_name_and_package(run, tmp_path, file, source):
    package = tmp_path / "users_package"
    (package / "inner").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "shared.py").write_text("from torch import t as f\n")
    (package / file).write_text(source)
    assert run(f"{package / file}:f", "--input", "int8[B,3]", "--json").json["outputs"]["shape"] == [3, "B"]
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize("target", [f"{MODELS}::Tagger", f"{MODELS}:Tagger()"])
def test_flags_as_a_shell_splits_them(run, target):
    line = f"--input int64[B, S] mask=bool[B,S] --dim S=2..9 --json --at B=2, S=3 {target}"
    document = run(*line.split()).json
    assert (document["at"]["outputs"]["shape"], document["dims"][1]["max"]) == ([2, 3, 5], 9)


def test_nested_inputs(run):
    flags = "--input", "{parts: [f32[B,8], f32[C,8]], 'scale': 0.5}", "--at", "B=2 C=3", "--json"
    assert run(f"{MODELS}:batched", *flags).json["at"]["outputs"]["shape"] == [5, 8]


def test_a_failure_names_the_flag_that_may_mend_it(run):
    assert "no --input is a tensor" in run(f"{MODELS}:ready", "--input", "2,8").err
    assert "--input" not in run(f"{MODELS}:ready", "--input", "f32[2,9]").err
    flags = f"{MODELS}:branches_on_values", "--input", "f32[B]"
    assert "--typical-values" in run(*flags).err
    assert len(run(*flags, "--typical-values", "--json").json["assumptions"]) == 1
