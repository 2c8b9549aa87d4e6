"""CUDA calls with their recorded verdicts: one gzipped JSON-lines table for each test module of rules."""

import gzip
import json
from pathlib import Path

import torch

from meta_kernels import TensorSpec
from tests.harness.calls import Call, spec_of
from tests.harness.eager import Refusal

FOLDER = Path(__file__).parent / "recorded"
LIMITS = FOLDER / "large" / "limits.jsonl.gz"


def path_for(module):
    return FOLDER / f"{module}.jsonl.gz"


def write(path, source, rows):
    lines = [{"source": source, "torch": torch.__version__}]
    for call, verdict in rows:
        outcome = {"error": verdict.message[:120]} if isinstance(verdict, Refusal) else {"result": verdict[0]}
        lines.append({"op": call.name, "args": call.args, "kwargs": call.kwargs, **outcome})
    text = "".join(json.dumps(line, default=_encode, separators=(",", ":")) + "\n" for line in lines)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def read(path):
    _, *rows = (json.loads(line, object_hook=_decode) for line in gzip.decompress(path.read_bytes()).splitlines())
    calls = [Call(row["op"], tuple(row["args"]), row["kwargs"]) for row in rows]
    return calls, [Refusal("RuntimeError", row["error"]) if "error" in row else [row["result"]] for row in rows]


def _encode(value):
    if isinstance(value := spec_of(value), TensorSpec):
        return {
            "spec": [value.shape, value.dtype, str(value.device), value.stride, value.storage_offset],
            "conj": value.is_conj,
            "neg": value.is_neg,
        }
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    return {"torch.device": str(value)} if isinstance(value, torch.device) else {"torch.": str(value)[6:]}


def _decode(value):
    if "spec" in value:
        return TensorSpec(*value["spec"], is_conj=value["conj"], is_neg=value["neg"])
    if "complex" in value:
        return complex(*value["complex"])
    if "torch.device" in value:
        return torch.device(value["torch.device"])
    return getattr(torch, value["torch."]) if "torch." in value else value
