"""Maps over the containers that programs take and return."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.core.spec import TensorSpec


def map_tree(convert: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of nested lists, tuples, dicts and dataclasses, with each leaf converted."""
    if isinstance(tree, (TensorSpec, torch.Tensor, int)):
        return convert(tree)
    if isinstance(tree, list):
        return [map_tree(convert, item) for item in tree]
    if isinstance(tree, tuple):
        items = [map_tree(convert, item) for item in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*items)
        return type(tree)(items) if hasattr(tree, "n_fields") else tuple(items)  # torch.return_types
    if isinstance(tree, dict):
        twin: Any = {} if type(tree).__module__.startswith("torch.fx") else copy.copy(tree)
        for key, value in tree.items():
            twin[key] = map_tree(convert, value)
        return twin
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        twin = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(twin, field.name, map_tree(convert, getattr(tree, field.name)))
        return twin
    return convert(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_tree(lambda leaf: found.append(leaf) or leaf, tree)  # type: ignore[func-returns-value]
    return found
