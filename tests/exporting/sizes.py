"""Holds an exported program against eager, at the ends of the ranges that were declared for it."""

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

LARGE = 40  # added to the example's size, where a range has no end
LARGEST = 1100


def size_of(entry, example, is_least):
    root = getattr(entry, "root", entry)
    if entry is not root:
        step, start = entry.fn(1) - entry.fn(0), entry.fn(0)
        return entry.fn(size_of(root, (example - start) // step, is_least))
    if is_least:
        return root.min
    return int(root.max) if root.max is not None and root.max <= LARGEST else example + LARGE


def inputs_at(examples, shapes, is_least):
    """`examples` and `shapes` are by argument name. Floats are random, and integers repeat the example's."""

    def resized(example, entries):
        for axis, entry in (entries or {}).items():
            size = size_of(entry, example.shape[axis], is_least)
            example = example.index_select(axis, torch.arange(size) % example.shape[axis])
        return torch.randn_like(example) if example.is_floating_point() else example

    return {name: resized(example, shapes[name]) for name, example in examples.items()}


def check_ends(model, examples, shapes):
    program = torch.export.export(model, (), examples, dynamic_shapes=shapes).module()
    for is_least in (True, False):
        inputs = inputs_at(examples, shapes, is_least)
        with torch.no_grad():
            ours, eager = (pytree.tree_leaves(run(**inputs)) for run in (program, model))
        torch.testing.assert_close(ours, eager, atol=1e-4, rtol=1e-3)


def exports_with_all_dynamic(model, examples):
    shapes = {name: dict.fromkeys(range(x.ndim), Dim.DYNAMIC) for name, x in examples.items()}
    try:
        torch.export.export(model, (), examples, dynamic_shapes=shapes)
    except Exception:
        return False
    return True
