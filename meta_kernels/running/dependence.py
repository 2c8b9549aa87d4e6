"""Whether a failure follows from typical values. They are plain numbers, so their flow is read from the source."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType

import executing

from meta_kernels.running.places import running_frames

_METADATA = frozenset({"shape", "ndim", "dtype", "device", "size", "dim", "numel", "keys"})
_METADATA_CALLS = frozenset({"len", "isinstance", "type", "hasattr"})
_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Reads:
    """The lines that were running while typical values were read."""

    def __init__(self) -> None:
        self._within: dict[CodeType, set[int]] = defaultdict(set)

    def note(self) -> None:
        for frame, line in running_frames():
            self._within[frame.f_code].add(line)

    def decide(self, frames: list[tuple[FrameType, int]], parts: Callable[[ast.AST], Iterable[ast.expr]]) -> bool:
        """Whether they reach those parts of the last frame's statement."""
        is_reached = False
        for at, (frame, line) in enumerate(frames if self._within else (), 1):
            lines, is_passed = self._within.get(frame.f_code, set()), is_reached
            for statement in executing.Source.for_frame(frame).statements_at_line(line):
                names = _reached(_scope_of(statement), lines, is_passed=is_passed)
                if at < len(frames):
                    is_reached = any(_uses(part, names) for part in operands(statement))
                elif any(_uses(part, names) or _spans(part, lines) for part in parts(statement)):
                    return True
        return False

    def skip(self, frames: list[tuple[FrameType, int]], *, is_file: bool) -> bool:
        """Whether they decide a branch that writes the file, or sets the variable, that a statement needs."""
        for frame, line in frames if self._within else ():
            lines = self._within.get(frame.f_code, set())
            for statement in executing.Source.for_frame(frame).statements_at_line(line):
                scope = _scope_of(statement)
                names = _reached(scope, lines, is_passed=False)
                needed = set().union(*[(_paths if is_file else _names)(part) for part in operands(statement)])
                for branch in [each for each in ast.walk(scope) if isinstance(each, ast.If)]:
                    is_decided = _uses(branch.test, names) or _spans(branch.test, lines)
                    made = _paths(branch) if is_file else {name for x in ast.walk(branch) for name, _ in _flows(x)}
                    if is_decided and needed & made and branch not in _parents(statement):
                        return True
        return False


def _paths(node: ast.AST) -> set[str]:
    """The arguments that may name a file."""
    arguments = [each for call in ast.walk(node) if isinstance(call, ast.Call) for each in call.args]
    return {ast.unparse(each) for each in arguments if not re.fullmatch(r"'[rwabt+]+'|\d+", ast.unparse(each))}


def _names(node: ast.AST) -> set[str]:
    return {ast.unparse(each) for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute))}


def _scope_of(node: ast.AST) -> ast.AST:
    return next(each for each in _parents(node) if isinstance(each, (*_FUNCTIONS, ast.Module)))


def _parents(node: ast.AST) -> Iterator[ast.AST]:
    while parent := getattr(node, "parent", None):
        yield (node := parent)


def tests(statement: ast.AST) -> Iterator[ast.expr]:
    """An assertion's own, or that of the nearest branch."""
    for each in (statement, *_parents(statement)):
        if isinstance(each, (ast.Assert, ast.If, ast.While)):
            yield each.test
        if isinstance(each, (ast.Assert, ast.If, ast.While, *_FUNCTIONS)):
            return


def operands(statement: ast.AST) -> list[ast.expr]:
    """Its expressions, without those of its body."""
    return [each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.expr)]


def divisors(statement: ast.AST) -> list[ast.expr]:
    nodes = [node for part in operands(statement) for node in ast.walk(part)]
    found = [node.right for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, _DIVISIONS)]
    is_divided = isinstance(statement, ast.AugAssign) and isinstance(statement.op, _DIVISIONS)
    return [*found, *operands(statement)[1:]] if is_divided else found


def indices(statement: ast.AST) -> list[ast.expr]:
    return [node.slice for part in operands(statement) for node in ast.walk(part) if isinstance(node, ast.Subscript)]


def _reached(scope: ast.AST, lines: set[int], *, is_passed: bool) -> set[str]:
    """The variables that may hold such a value, whatever the order of the statements."""
    names = set[str]()
    if is_passed and isinstance(scope, _FUNCTIONS):
        names = {each.arg for each in ast.walk(scope.args) if isinstance(each, ast.arg)} - {"self", "cls"}
    flows = [flow for node in ast.walk(scope) for flow in _flows(node)]
    while new := {name for name, value in flows if name not in names and (_spans(value, lines) or _uses(value, names))}:
        names |= new
    return names


def _flows(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Each variable that it changes, with the expression that goes in."""
    if isinstance(node, ast.Assign):
        yield from ((name, node.value) for target in node.targets for name in _targets(target))
    elif isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value:
        yield from ((name, node.value) for name in _targets(node.target))
    elif isinstance(node, (ast.For, ast.comprehension)):
        yield from ((name, node.iter) for name in _targets(node.target))
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):  # such as `losses.append(loss)`
        receivers = _targets(call.func.value) if isinstance(call.func, ast.Attribute) else []
        yield from ((name, value) for name in receivers for value in call.args)


def _targets(node: ast.expr) -> list[str]:
    if isinstance(node, (ast.Tuple, ast.List)):
        return [name for each in node.elts for name in _targets(each)]
    if isinstance(node, (ast.Subscript, ast.Starred)):
        return _targets(node.value)
    return [ast.unparse(node)] if isinstance(node, (ast.Name, ast.Attribute)) else []


def _spans(node: ast.expr, lines: set[int]) -> bool:
    return any(node.lineno <= line <= (node.end_lineno or node.lineno) for line in lines)


def _uses(node: ast.AST, names: set[str]) -> bool:
    """For their values, and not for a length, a type or a key."""
    if isinstance(node, ast.Attribute) and node.attr in _METADATA:
        return False
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _METADATA_CALLS:
        return False
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot, ast.In, ast.NotIn)):
        return isinstance(node.ops[0], (ast.In, ast.NotIn)) and _uses(node.left, names)
    if isinstance(node, (ast.Name, ast.Attribute)) and ast.unparse(node) in names:
        return True
    return any(_uses(each, names) for each in ast.iter_child_nodes(node))
