"""The inputs and outputs of an `ExportedProgram`, and the sizes that it was exported for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from meta_kernels.compat import pytree
from meta_kernels.core.checks import fail, require
from meta_kernels.core.errors import Origin
from meta_kernels.core.hints import describe
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, contiguous_strides
from meta_kernels.graphs.inputs import declared
from symbolic import Dim, Expr, Size, eq, from_sympy
from symbolic.evaluation import substitute
from symbolic.expr import cofactor
from symbolic.interop import symbol_in_range


def own_inputs(program: ExportedProgram) -> dict[str, Any]:
    """The user inputs by name, in the program's own dimensions, whose bounds are its ranges."""
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}

    def size(value: Any) -> Any:
        if not isinstance(value, (torch.SymInt, torch.SymBool, torch.SymFloat)):
            return value
        known = value.node.shape_env.var_to_range
        return from_sympy(value.node.expr, lambda s: symbol_in_range(s.name, ranges.get(s.name) or known[s]))

    def spec(example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return size(example)
        if example.layout is not torch.strided or example.is_nested:
            return TensorSpec.from_tensor(example)  # which refuses it
        shape, stride = tuple(map(size, example.shape)), tuple(map(size, example.stride()))
        # For a size that may be 0, torch's contiguous strides hold a max(size, 1).
        generic = {dim: 7 for n in shape if isinstance(n, Expr) for dim in n.symbols}
        is_row_major = all(
            substitute(a - b, generic) == 0 for a, b in zip(stride, contiguous_strides(shape), strict=True)
        )
        return TensorSpec(
            shape, example.dtype, example.device, None if is_row_major else stride, size(example.storage_offset())
        )

    nodes = program.graph.find_nodes(op="placeholder")
    entries = zip(nodes, program.graph_signature.input_specs, strict=True)
    return {
        node.name: entry.arg.value if hasattr(entry.arg, "value") else spec(node.meta["val"])
        for node, entry in entries
        if entry.kind is InputKind.USER_INPUT
    }


def graph_inputs(
    program: ExportedProgram, inputs: Sequence[Any], scope: Scope, hints: Mapping[str, int] | None
) -> list[Any]:
    """One value for each placeholder: the program's parameters, buffers and constants, and the user's inputs."""
    own = own_inputs(program)
    given = pytree.tree_leaves(list(inputs)) if inputs else list(own.values())
    if len(given) != len(own):
        raise TypeError(f"the program takes {len(own)} inputs ({', '.join(own)}), but got {len(given)}")
    given = declared(scope, given)
    scope.set_hints(hints)
    if inputs:
        _require_as_exported(scope, own, given)
    queue, state = iter(given), {**program.constants, **program.state_dict}
    entries = program.graph_signature.input_specs
    return declared(
        scope, [next(queue) if e.kind is InputKind.USER_INPUT else state.get(e.target, _TOKEN) for e in entries]
    )


_TOKEN = TensorSpec((0,))  # it orders side effects


def user_outputs(program: ExportedProgram, outputs: Sequence[Any]) -> Any:
    entries = zip(outputs, program.graph_signature.output_specs, strict=True)
    flat = [value for value, entry in entries if entry.kind is OutputKind.USER_OUTPUT]
    structure = program.call_spec.out_spec
    return pytree.tree_unflatten(flat, structure) if structure and structure.num_leaves == len(flat) else tuple(flat)


def _require_as_exported(scope: Scope, own: dict[str, Any], given: list[Any]) -> None:
    """The checks that the program makes of its inputs when it is called."""
    pairs: list[tuple[str, Size, Size]] = []
    for (name, example), value in zip(own.items(), given, strict=True):
        scope.locate = lambda name=name: Origin("placeholder", name)  # type: ignore[misc]
        if isinstance(example, TensorSpec):
            if not isinstance(value, TensorSpec) or value.ndim != example.ndim:
                fail("the input {} was exported as {}, but got {}", name, example, value)
            pairs += [(name, wanted, size) for wanted, size in zip(example.shape, value.shape, strict=True)]
        elif isinstance(example, (int, Expr)) and isinstance(value, (int, Expr)):
            pairs.append((name, example, value))
    bound: dict[Dim, Size] = {}
    for name, wanted, size in sorted(pairs, key=lambda pair: not isinstance(pair[1], Dim)):
        scope.locate = lambda name=name: Origin("placeholder", name)  # type: ignore[misc]
        for dim in wanted.symbols - bound.keys() if isinstance(wanted, Expr) else ():
            factor, rest = cofactor(wanted, dim)  # type: ignore[arg-type]
            bound[dim] = value = (size - rest) // factor
            # Export writes a lower bound of 2 where it only assumed one, and does not check that.
            is_inside = (dim.min <= 2 or value >= dim.min) & (dim.max is None or value <= dim.max)
            require(is_inside, "the input {} has the size {}, but was exported for {}", name, size, describe(dim))
        require(
            eq(size, substitute(wanted, bound)),
            "the input {} has the size {}, but was exported for {}",
            name,
            size,
            substitute(wanted, bound),
        )
    scope.locate = Origin
