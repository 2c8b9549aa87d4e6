"""Maps over the containers that programs take and return."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from meta_kernels.core.spec import TensorSpec
from meta_kernels.tensors.tensor import SpecTensor

_SEQUENCES = list, tuple
_OPAQUE = ("torch", "meta_kernels", "symbolic", "logging")


def map_tree(convert: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of nested lists, tuples, dicts, dataclasses and objects that hold specs, with each leaf converted."""
    if isinstance(tree, (TensorSpec, torch.Tensor, int, float)):
        return convert(tree)
    if isinstance(tree, list):
        return [map_tree(convert, item) for item in tree]
    if isinstance(tree, tuple):
        items = [map_tree(convert, item) for item in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*items)
        return type(tree)(items) if hasattr(tree, "n_fields") else tuple(items)  # torch.return_types
    if isinstance(tree, dict):
        if torch.SymInt in map(type, tree):  # being used as a key has pinned it
            tree = {int(key) if type(key) is torch.SymInt else key: value for key, value in tree.items()}
        twin: Any = {} if type(tree).__module__.startswith("torch.fx") else copy.copy(tree)
        for key, value in tree.items():
            twin[key] = map_tree(convert, value)
        return twin
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        twin = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(twin, field.name, map_tree(convert, getattr(tree, field.name)))
        return twin
    if holds_specs(tree):
        twin = copy.copy(tree)
        vars(twin).update(map_tree(convert, dict(vars(tree))))
        return twin
    return convert(tree)


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Those of a plain object, such as a cache: not a tensor, module, function, class, or part of torch's workings."""
    attributes = getattr(value, "__dict__", None)
    if type(attributes) is not dict or callable(value) or isinstance(value, (torch.Tensor, ModuleType, BaseException)):
        return None
    home = type(value).__module__
    return attributes if home.startswith("torch.distributions") or home.partition(".")[0] not in _OPAQUE else None


def holds_specs(value: Any) -> bool:
    """Whether it is a plain object with specs, or their stand-ins, inside it, and no cycle."""
    if attributes_of(value) is None:
        return False
    path: list[int] = []

    def search(item: Any) -> bool:
        if isinstance(item, (TensorSpec, SpecTensor)):
            return True
        members = item if isinstance(item, (list, tuple, dict)) else attributes_of(item)
        if not members or id(item) in cleared:
            return False
        if id(item) in path:
            raise RecursionError
        path.append(id(item))
        found = any([search(x) for x in (members.values() if isinstance(members, dict) else members)])  # noqa: C419
        path.pop()
        if not found:
            cleared.add(id(item))
        return found

    cleared: set[int] = set()
    try:
        return search(value)
    except RecursionError:
        return False


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_tree(lambda leaf: found.append(leaf) or leaf, tree)  # type: ignore[func-returns-value]
    return found


def flat(nested: Any) -> list[Any]:
    """The members of nested lists and tuples, such as an op's arguments. It is faster than `leaves`."""
    if not issubclass(type(nested), _SEQUENCES):
        return [nested]
    found = []
    for item in nested:
        if issubclass(type(item), _SEQUENCES):  # `isinstance` would ask a spec tensor for its `__class__`
            found += flat(item)
        else:
            found.append(item)
    return found


def tensors_in(nested: Any) -> list[Any]:
    return [x for x in flat(nested) if isinstance(x, torch.Tensor)]
