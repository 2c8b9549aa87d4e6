import json
from pathlib import Path

import torch

from meta_kernels import TensorSpec, trace
from tests.report.programs import B, example, partial

HERE = Path(__file__).parent


def test_the_stored_document(kept_cublas_workspace):
    """Format version 1 is promised: a key may be added to the stored document, but none changed or removed."""
    stored = json.loads((HERE / "example.json").read_text())
    assert stored["format_version"] == 1
    assert json.loads(example().to_json()) == stored


def test_the_released_document_is_a_part_of_todays():
    released = json.loads((HERE / "released.json").read_text())
    assert {key: json.loads(example().to_json())[key] for key in released} == released


def test_a_partial_report():
    report = partial(example, 7)
    document = json.loads(report.to_json())
    assert document["error"] == {"type": "ShapeError", "message": str(report.error), "step": "mm_default"}
    assert document["outputs"] is None
    assert document["steps"][-1]["result"] == {"kind": "failed"}


def test_every_kind_of_value_is_strict_json():
    def run(x):
        return x.shape[0] > 4, True, x.sum().item(), 0.5, float("-inf"), torch.int8, object(), {1: 2}

    assert json.loads(trace(run, TensorSpec((B,))).to_json(), parse_constant=int)["outputs"]["items"] == [
        {"kind": "bool", "value": "B >= 5"},
        {"kind": "bool", "value": True},
        {"kind": "float", "value": None},
        {"kind": "float", "value": 0.5},
        {"kind": "float", "value": "-inf"},
        {"kind": "other", "type": "dtype", "text": "torch.int8"},
        {"kind": "other", "type": "object", "text": None},
        {"kind": "dict", "items": {"1": {"kind": "int", "value": 2}}},
    ]
