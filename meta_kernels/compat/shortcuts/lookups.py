"""Small functions that torch calls many times for each op, with a direct way for the usual case."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch.fx import Proxy, graph
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.fx.experimental.proxy_tensor import py_sym_types
from torch.utils import _config_module as config_module
from torch.utils import _pytree as pytree

from meta_kernels.compat.fake import FakeTensor, OpOverload
from meta_kernels.compat.patching import Patch

_UNSET = config_module._UNSET_SENTINEL
_NEVER_OPAQUE = frozenset({int, float, bool, type(None), list, tuple, dict, Proxy, FakeTensor, *py_sym_types})


def _setting(theirs: Any) -> Any:
    def get(module: Any, name: str) -> Any:
        entry = module._config.get(name)
        is_plain = entry is not None and not (entry.hide or entry.deprecated or entry.alias or entry.justknob)
        if is_plain and entry.env_value_force is _UNSET:
            if (value := entry.user_override.get()) is not _UNSET:
                return value
            if entry.env_value_default is _UNSET and (entry.default is None or type(entry.default) in (bool, int, str)):
                return entry.default
        return theirs(module, name)

    return get


def _node_type(theirs: Any) -> Any:
    def node_type(tree: Any) -> Any:
        kind = type(tree)
        return kind if kind is tuple or not issubclass(kind, tuple) else theirs(tree)

    return node_type


def _is_leaf(theirs: Any) -> Any:
    def tree_is_leaf(tree: Any, is_leaf: Any = None) -> Any:
        kind = type(tree)
        if is_leaf is None and (kind is tuple or not issubclass(kind, tuple)):
            return kind not in pytree.SUPPORTED_NODES
        return theirs(tree, is_leaf)

    return tree_is_leaf


def _map_only(theirs: Any) -> Any:
    """Over tuples, lists and dicts it needs no description of the tree."""

    def tree_map_only(kinds: Any, /, func: Callable[[Any], Any], tree: Any, is_leaf: Any = None) -> Any:
        def visit(item: Any) -> Any:
            kind = type(item)
            if kind is tuple or kind is list:
                return kind([visit(part) for part in item])
            if kind is dict:
                return {key: visit(part) for key, part in item.items()}
            if kind in pytree.SUPPORTED_NODES or issubclass(kind, tuple):
                return theirs(kinds, func, item)
            return func(item) if isinstance(item, kinds) else item

        return (
            visit(tree) if is_leaf is None and isinstance(kinds, (type, tuple)) else theirs(kinds, func, tree, is_leaf)
        )

    return tree_map_only


def _unbacked_paths(theirs: Any) -> Any:
    """With no symbol to find, it would still visit every size of every node."""

    def paths(value: Any, path: Any, real: Any = None, shape_env: Any = None, pending: Any = None, **rest: Any) -> Any:
        if not pending and (type(value) is FakeTensor or type(value) in py_sym_types):
            return {}
        return theirs(value, path, real, shape_env, pending, **rest)

    return paths


def _keeps_inputs(theirs: Any) -> Any:
    """For an ATen op, its tags decide."""
    answers: dict[int, bool] = {}

    def keeps(target: Any, arguments: Any = None) -> bool:
        if (answer := answers.get(id(target))) is None:
            answer = bool(theirs(target, arguments))
            if type(target) is OpOverload and target.namespace == "aten":
                answers[id(target)] = answer
        return answer

    return keeps


def _is_opaque(theirs: Any) -> Any:
    return lambda value: type(value) not in _NEVER_OPAQUE and theirs(value)


CHANGES = [
    Patch(proxy_tensor, "_should_save_eager_input_vals", _keeps_inputs),
    Patch(proxy_tensor, "is_opaque_value", _is_opaque),
    Patch(config_module.ConfigModule, "__getattr__", _setting),
    Patch(pytree, "_get_node_type", _node_type),
    Patch(pytree, "tree_is_leaf", _is_leaf),
    Patch(pytree, "tree_map_only", _map_only),
    Patch(symbolic_shapes, "_free_unbacked_symbols_with_path", _unbacked_paths),
    Patch(graph, "_snake_case", functools.lru_cache(1024)),
]
