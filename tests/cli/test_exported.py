import io
import json
import re
import zipfile

import pytest
import torch

from meta_kernels import propagate
from tests.cli.models import Tagger

NAMED = ("--dim", "ids.0=B", "--dim", "ids.1=S")


def edited(source, target, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, edit(content.decode()) if name.endswith("models/model.json") else content)
    return target


def test_it_prints_the_report_of_the_program_that_torch_loads(run, tagger):
    report = propagate(torch.export.load(tagger))
    assert run(tagger) == (0, f"{report}\n", "")
    assert run(tagger, "--json").out == f"{report.to_json()}\n"


def test_nodes_that_export_added_have_no_module(run, tagger):
    assert {step["origin"]["module"] for step in run(tagger, "--json").json["steps"]} == {None, "embed", "head"}


def test_named_dimensions_keep_their_ranges_and_evaluate_as_eager(run, tagger):
    document = run(tagger, *NAMED, "--at", "B=1", "--at", "S=33", "--json").json
    assert document["outputs"]["shape"] == ["B", "S", 5]
    assert [(dim["name"], dim["min"], dim["max"]) for dim in document["dims"]] == [("B", 1, None), ("S", 1, 60)]
    eager = Tagger()(torch.zeros(1, 33, dtype=torch.int64), torch.ones(1, 33))
    assert document["at"]["outputs"]["shape"] == list(eager.shape)


def test_symbols_are_renamed_bounded_and_merged(run, tagger):
    batch, length = (dim["name"] for dim in run(tagger, "--json").json["dims"])
    document = run(tagger, "--dim", f"{batch}=N:8..%4", "--dim", f"{length}=N", "--json").json
    assert document["dims"] == [{"name": "N", "min": 8, "max": 60, "multiple_of": 4}]
    assert document["outputs"]["shape"] == ["N", "N", 5]


def test_a_bound_beyond_the_exported_range_becomes_a_requirement(run, tagger):
    document = run(tagger, "--dim", "ids.1=S:1..100", "--json").json
    assert [item["condition"] for item in document["requirements"]] == ["S <= 60"]
    assert run(tagger, *NAMED, "--dim", "S:1..100", "--at", "B=2,S=61").status == 1


def test_inputs_are_replaced_by_name_or_in_order(run, tagger):
    assert run(tagger, *NAMED, "--input", "mask=float64[B,S]", "--json").json["outputs"]["dtype"] == "float64"
    assert run(tagger, "--input", "int64[3,9]", "--input", "bool[3,9]", "--json").json["outputs"]["shape"] == [3, 9, 5]


def test_a_shape_error_keeps_the_steps_before_it(run, tagger, tmp_path):
    result = run(tagger, *NAMED, "--input", "mask=float32[B,S]@cuda", "--html", tmp_path / "page.html")
    assert result.status == 1
    assert "aten.linear" in result.out and "ShapeError: aten.mul" in result.out
    assert result.err.startswith("meta-kernels: ShapeError: aten.mul")
    assert 'class="step failed"' in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_program_for_cuda_needs_no_gpu(run, tagger, tmp_path):
    def on_cuda(text):
        return re.sub(r'"type": "cpu", "index": null', '"type": "cuda", "index": 0', text)

    assert run(edited(tagger, tmp_path / "cuda.pt2", on_cuda), "--json").json["outputs"]["device"] == "cuda:0"


def test_an_output_class_need_not_be_importable(run, tagger, tmp_path):
    def with_output_class(text):
        document = json.loads(text)
        signature = document["graph_module"]["module_call_graph"][0]["signature"]
        protocol, leaf = json.loads(signature["out_spec"])
        tree = {"type": "absent.Output", "context": '["logits"]', "children_spec": [leaf]}
        signature["out_spec"] = json.dumps([protocol, tree])
        return json.dumps(document)

    assert "output.logits" in run(edited(tagger, tmp_path / "class.pt2", with_output_class)).out


def test_an_unregistered_op_is_named(run, tagger, tmp_path):
    path = edited(tagger, tmp_path / "op.pt2", lambda text: text.replace("aten.linear", "absent.linear"))
    assert "uses the op absent.linear.default, which is not registered; --import" in run(path).complaint


def test_a_graph_that_torch_refuses(run, tagger, tmp_path):
    path = edited(tagger, tmp_path / "new.pt2", lambda text: re.sub(r'"major": \d+', '"major": 999', text))
    assert re.search("cannot load .* schema version", run(path).complaint)


def checkpoint(_):
    torch.save({"weight": torch.ones(2)}, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda _: b"", "is empty"),
        (lambda whole: whole[:2], "is truncated"),
        (lambda whole: whole[: len(whole) // 2], "is truncated"),
        (lambda whole: whole.replace(b'"graph_module"', b'"graph_modul3"'), "damaged"),
        (lambda _: b"import torch\n", "not a zip archive"),
        (lambda _: b"PK\x05\x06" + bytes(18), "holds no exported program"),
        (checkpoint, "a checkpoint from torch.save"),
    ],
)
def test_a_bad_file_gets_one_line(run, tagger, tmp_path, content, cause):
    (tmp_path / "bad.pt2").write_bytes(content(tagger.read_bytes()))
    assert cause in run(tmp_path / "bad.pt2").complaint


def test_a_path_that_is_no_file(run, tmp_path):
    assert "No such file" in run(tmp_path / "absent.pt2").complaint
    assert "Is a directory" in run(tmp_path).complaint


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--at B=2", "no size for S"),
        ("--at B=2,S=61", "outside the bounds 1 <= S <= 60"),
        ("--at B=2,S=2.5", "whole sizes"),
        ("--at B=2,S=2,B=3", "two sizes"),
        ("--hint Q=2", "no input has a dimension Q"),
        ("--dim Q:1..4", "no input has a dimension Q"),
        ("--dim S:9..4", "contradictory bounds"),
        ("--dim mask.0=N", "already named B"),
        ("--dim ids.2=N", "has no axis 2"),
        ("--dim nope=N", "the inputs are ids"),
        ("--dim S<4", "write [OLD=]NAME"),
        ("--input x=int64[2]", "inputs are: ids, mask"),
        ("--input mask=3", "was exported as float32"),
        ("--device cuda", "--device is for a module"),
        ("--html /", "cannot write /"),
        ("--returns int64[]", "go with --verify"),
        ("--nope", "unrecognized arguments"),
    ],
)
def test_bad_flags(run, tagger, flags, cause):
    assert cause in run(tagger, *NAMED, *flags.split()).complaint
