"""Tells a list through which a function hands things out from one that is its state."""

from __future__ import annotations

import ast
from types import CodeType

from meta_kernels.tracing.source import syntax


def only_appends(code: CodeType, name: str) -> bool:
    """Whether the function never reads the list in that variable. Without source, it is taken not to."""
    spans = set(code.co_positions())
    nodes = [node for line in {span[0] for span in spans} if line for node in _names_at(code, line, name)]
    own = [node for node in nodes if (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset) in spans]
    inner = [each for each in code.co_consts if type(each) is CodeType]
    return all(map(_is_appended_to, own)) and all(only_appends(each, name) for each in inner)


def _names_at(code: CodeType, line: int, name: str) -> list[ast.Name]:
    nodes = [node for statement in syntax.statements(code, line) for node in ast.walk(statement)]
    return [node for node in nodes if isinstance(node, ast.Name) and node.id == name]


def _is_appended_to(node: ast.Name) -> bool:
    above = syntax.parent(node)
    if isinstance(above, ast.AugAssign):
        return above.target is node
    return isinstance(above, ast.Attribute) and above.attr in ("append", "extend")
