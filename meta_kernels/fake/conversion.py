"""Between `TensorSpec` and `FakeTensor`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from meta_kernels.compat import fake as compat
from meta_kernels.core.errors import out_of_scope
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, map_sizes, storage_bytes
from meta_kernels.fake.formulas import Formulas, formulas_of
from meta_kernels.fake.hooks import FAKE_TENSORS
from symbolic import Dim, Expr, Size
from symbolic.evaluation import substitute
from symbolic.expr import Unknown, symbols_of


def to_spec(tensor: torch.Tensor) -> TensorSpec:
    """A FakeTensor's spec. A symbol that `from_spec` made is its dimension again, and any other keeps its range."""
    FAKE_TENSORS.require()
    if (state := compat.state_of(tensor)) is None:
        raise TypeError(f"to_spec takes a FakeTensor, but got {type(tensor).__name__}; see TensorSpec.from_tensor")
    if tensor.is_nested or tensor.layout is not torch.strided or tensor.is_quantized:
        raise out_of_scope("a FakeTensor that is not dense")
    env = state.fake_mode.shape_env
    formulas = formulas_of(env)
    sizes = [n for n in (*tensor.shape, *tensor.stride(), tensor.storage_offset()) if isinstance(n, torch.SymInt)]
    formulas.follow_ranges(env, {symbol for n in sizes for symbol in n.node.expr.free_symbols})
    spec = formulas.spec(env, tensor)
    meanings = {dim: formulas.meanings[dim] for dim in _symbols(spec)}
    named = {dim: formulas.declared[symbol] for dim, symbol in meanings.items() if symbol in formulas.declared}
    return map_sizes(spec, lambda size: substitute(size, named)) if named else spec


def from_spec(spec: TensorSpec, mode: Any, hints: Mapping[str, int] | None = None) -> torch.Tensor:
    """A FakeTensor of `mode`, with storage of its own. A dimension is one symbol of the mode's ShapeEnv throughout.

    `hints` gives example sizes by name, for dimensions that the mode has not met.
    """
    FAKE_TENSORS.require()
    if not isinstance(spec, TensorSpec):
        raise TypeError(f"from_spec takes a TensorSpec, but got {type(spec).__name__}")
    if not isinstance(mode, compat.MODES):
        raise TypeError(f"mode must be a FakeTensorMode, but got {type(mode).__name__}")
    env, symbols = mode.shape_env, _symbols(spec)
    if symbols and env is None:
        raise ValueError(f"{spec} has symbolic sizes, which need FakeTensorMode(shape_env=ShapeEnv())")
    formulas, scope = formulas_of(env), Scope()
    scope.declare(spec)
    scope.set_hints({name: size for name, size in (hints or {}).items() if str(name) in scope.dims})
    for dim in symbols:
        if dim not in formulas.meanings:
            _declare(env, formulas, dim, scope.hints().get(dim))

    def number(size: Size) -> Any:
        return compat.number(env, formulas.sympy(size), formulas.hint(size)) if isinstance(size, Expr) else size

    shape, stride = [number(n) for n in spec.shape], [number(n) for n in spec.stride]
    with compat.without_torch_function():
        tensor: torch.Tensor = compat.new_tensor(
            mode, spec.device, spec.dtype, shape, stride, number(spec.storage_offset), number(storage_bytes(spec))
        )
        compat.set_bits(tensor, spec.is_conj, spec.is_neg)
        tensor.requires_grad = spec.requires_grad
    return tensor


def _symbols(spec: TensorSpec) -> list[Dim]:
    return sorted(symbols_of((*spec.shape, *spec.stride, spec.storage_offset)), key=str)


def _declare(env: Any, formulas: Formulas, dim: Dim, hint: int | None) -> None:
    if isinstance(dim, Unknown) or hint is None:
        with env.ignore_fresh_unbacked_symbols():  # it is an input, which no node has to bind
            symbol = compat.new_unbacked_size(env, dim.max).node.expr
    else:
        symbol = compat.new_backed_symbol(env, dim.name, hint, dim.min, dim.max)
        formulas.hints[dim] = hint
    formulas.meanings[dim], formulas.declared[symbol] = symbol, dim
    if dim.multiple_of > 1:
        torch._check(compat.number(env, symbol, hint) % dim.multiple_of == 0)
