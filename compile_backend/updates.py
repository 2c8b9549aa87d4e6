"""Reads a graph that only updates its inputs elementwise, as an optimizer's step does, into a formula for each."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from compile_backend.elementwise import ARITY, SCALES, op_of
from meta_kernels import Report, TensorSpec

# A term is an input's node for its value on entry, a number, or an op's name followed by the terms of its operands.
# The last operand of `add`, `sub`, `addcmul` and `addcdiv` is their scale.
Term = Any

_ARITY = {**ARITY, "item": 1, "ones_like": 1, "where": 3, **dict.fromkeys(("gt", "lt", "ge", "le"), 2)}


@dataclass(eq=False)
class Variable:
    """A tensor or number of the graph. A write changes its term."""

    term: Term
    spec: Any  # what the check found it to be


class UpdateCall(NamedTuple):
    """An ordinary call, or one member of a foreach call."""

    name: str
    operands: tuple[Variable, ...]
    result: Variable  # the one that it writes, if it writes
    writes: bool


class _NoUpdate(Exception):
    pass


class Updates:
    """Distinct inputs are taken not to overlap; `InputTest` sees to that on each call."""

    def __init__(self, nodes: list[Node], report: Report) -> None:
        self._report = report
        self.inputs: dict[Node, Variable] = {}
        self.calls: dict[Node, list[UpdateCall]] = {}
        self.variables: dict[Node, Any] = {}  # a list of them for a foreach call
        for node in nodes:
            self._read(node)
        self.written = {node: x for node, x in self.inputs.items() if x.term is not node}

    @classmethod
    def of(cls, nodes: list[Node], report: Report) -> Updates | None:
        """None if the graph does anything else, returns anything, or is recorded by autograd."""
        if nodes[-1].all_input_nodes or nodes[-1].args[0]:
            return None
        try:
            return cls(nodes[:-1], report)
        except _NoUpdate:
            return None

    def _read(self, node: Node) -> None:
        spec = self._report[node]
        if isinstance(spec, Exception):
            raise _NoUpdate
        if node.op in ("placeholder", "get_attr"):
            if getattr(spec, "requires_grad", False) and torch.is_grad_enabled():
                raise _NoUpdate
            self.variables[node] = self.inputs[node] = Variable(node, spec)
        elif node.target is operator.getitem:
            whole, index = self.variables.get(node.args[0]), node.args[1]  # type: ignore[arg-type]
            if not isinstance(whole, list) or type(index) is not int:
                raise _NoUpdate
            self.variables[node] = whole[index]
        else:
            self._read_call(node, spec)

    def _read_call(self, node: Node, spec: Any) -> None:
        name, is_in_place = op_of(node)
        is_foreach, name = name.startswith("_foreach_"), name.removeprefix("_foreach_")
        operands, options = list(node.args), dict(node.kwargs)
        out = options.pop("out", None)
        if name in SCALES and len(operands) == _ARITY[name]:
            operands.append(options.pop(SCALES[name], 1))
        if options or len(operands) != _ARITY.get(name, -1) + (name in SCALES):
            raise _NoUpdate
        if not is_foreach:
            target = operands[0] if is_in_place and isinstance(spec, TensorSpec) else out
            call = self._call(name, operands, target, spec)
            self.calls[node], self.variables[node] = [call], call.result
            return
        lists = [x for x in operands if isinstance(x, (list, tuple))]
        if not lists:
            raise _NoUpdate
        self.calls[node] = calls = []
        for at in range(len(lists[0])):
            own = [x[at] if isinstance(x, (list, tuple)) else self._shared(x) for x in operands]
            calls.append(self._call(name, own, own[0] if is_in_place else None, None if is_in_place else spec[at]))
        self.variables[node] = [call.result for call in calls]

    def _shared(self, operand: Any) -> Any:
        """A tensor with sizes would hold one scale for each member."""
        if isinstance(operand, Node) and isinstance(spec := self._report[operand], TensorSpec) and spec.shape:
            raise _NoUpdate
        return operand

    def _call(self, name: str, operands: list[Any], target: Any, spec: Any) -> UpdateCall:
        variables = tuple(map(self._variable, operands))
        term = variables[0].term if name == "item" else (name, *[x.term for x in variables])
        if target is None:
            return UpdateCall(name, variables, Variable(term, spec), False)
        result = self._variable(target)
        if spec is not None and spec.shape != result.spec.shape:  # `out=` would resize it
            raise _NoUpdate
        result.term = term
        return UpdateCall(name, variables, result, True)

    def _variable(self, operand: Any) -> Variable:
        if type(operand) in (int, float):
            return Variable(operand, operand)
        if not isinstance(operand, Node) or not isinstance(found := self.variables[operand], Variable):
            raise _NoUpdate
        return found
