"""Reads an exported program's graph without its weights."""

from __future__ import annotations

import json
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree


def program_from_graph(document: dict[str, Any]) -> ExportedProgram:
    """An exported program from the JSON in its archive, with torch's fake tensors for its weights.

    `torch.export.load` reads every weight onto its device, so it needs the memory, and the GPU.
    """
    from torch._export.serde import schema, serialize

    module = document["graph_module"]
    for entry in module["module_call_graph"]:
        for key in ("in_spec", "out_spec") if entry.get("signature") else ():
            protocol, tree = json.loads(entry["signature"][key])
            entry["signature"][key] = json.dumps([protocol, _in_known_types(tree)])
    state: dict[str, Any] = {}
    constants: dict[str, Any] = {}
    for entry in module["signature"]["input_specs"]:
        ((kind, fields),) = entry.items()
        if kind == "parameter":
            state[fields["parameter_name"]] = torch.nn.Parameter()
        elif kind == "buffer":
            (state if fields["persistent"] else constants)[fields["buffer_name"]] = torch.empty(0)
        elif kind == "tensor_constant":
            constants[fields["tensor_constant_name"]] = torch.empty(0)
    stored = serialize._dict_to_dataclass(schema.ExportedProgram, document)
    program = serialize.ExportedProgramDeserializer().deserialize(stored, state, constants, b"")
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        for tensors in (program.state_dict, program.constants):
            if spec.target in tensors:
                tensors[spec.target] = node.meta["val"]
    return program


def _in_known_types(tree: dict[str, Any]) -> dict[str, Any]:
    """A container whose class is not imported, such as a model's output class, becomes a dict or a tuple."""
    children = [_in_known_types(child) for child in tree["children_spec"]]
    if tree["type"] is None or (
        tree["type"] in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE and tree["type"] != "collections.namedtuple"
    ):
        return {**tree, "children_spec": children}
    try:
        keys = json.loads(tree["context"])
    except (TypeError, ValueError):
        keys = None
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass: its fields, then those left None
        keys = keys[0]
    if isinstance(keys, list) and len(keys) == len(children) == len({key for key in keys if isinstance(key, str)}):
        return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}
