"""CUDA calls with their recorded verdicts: one gzipped JSON-lines table for each test module of rules."""

import json
from pathlib import Path

import torch

from meta_kernels import TensorSpec
from tests.cuda import releases
from tests.harness.calls import Call, spec_of
from tests.harness.eager import Refusal

FOLDER = Path(__file__).parent / "recorded"
LIMITS = FOLDER / "large" / "limits.jsonl.gz"


def path_for(module):
    return FOLDER / f"{module}.jsonl.gz"


def write(path, source, rows):
    def dump(outcomes):
        lines = [{"source": source, "torch": torch.__version__}]
        lines += [json.loads(call) | (outcome or {}) for call, outcome in outcomes.items()]
        return "".join(_as_json(line) + "\n" for line in lines)

    lines = []
    for call, verdict in rows:
        outcome = {"error": verdict.message[:120]} if isinstance(verdict, Refusal) else {"result": verdict[0]}
        lines.append(_as_json({"op": call.name, "args": call.args, "kwargs": call.kwargs, **outcome}))
    releases.write(path, dict(map(_split, lines)), _parse, dump, lambda a, b: a == b or "error" in a.keys() & b.keys())


def read(path, minor=releases.MINOR):
    """The calls, and their verdicts."""
    calls, verdicts = [], []
    for key, outcome in releases.read(path, _parse, minor).items():
        call, outcome = (json.loads(text, object_hook=_decode) for text in (key, _as_json(outcome)))
        calls.append(Call(call["op"], tuple(call["args"]), call["kwargs"]))
        verdicts.append(Refusal("RuntimeError", outcome["error"]) if "error" in outcome else [outcome["result"]])
    return calls, verdicts


def _parse(text):
    return dict(map(_split, text.splitlines()[1:]))


def _split(line):
    """The call as JSON, and its outcome or None."""
    row = json.loads(line)
    return _as_json({name: row.pop(name) for name in ("op", "args", "kwargs")}), row or None


def _as_json(value):
    return json.dumps(value, default=_encode, separators=(",", ":"))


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
