"""The FLOPs of each op that multiplies matrices, convolves, attends or recurs. Every other op has none."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from meta_kernels.compat.costs import registered_flop_formula
from meta_kernels.core.checks import product
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.kernels.calls import arguments, family
from meta_kernels.costs.kernels.products import trilinear_products
from meta_kernels.program.steps import Step
from meta_kernels.tensors.mode import from_specs
from meta_kernels.tensors.trees import flat
from symbolic import Size, from_symint

Formula = Callable[[Any, Any], Size]  # it gets the op's arguments as attributes, and its first result
_FORMULAS: dict[str, Formula] = {}


@lru_cache(1 << 12)
def formula_for(operator: Operator) -> Callable[[Step], Size] | None:
    if formula := _FORMULAS.get(family(operator)):
        return lambda step: formula(arguments(operator, step.args, step.kwargs), flat(step.result)[0])
    return None if operator.op.namespace == "aten" else partial(_as_registered, operator)


def _as_registered(operator: Operator, step: Step) -> Size:
    """By what a custom op's author gave `register_flop_formula`."""
    if not (formula := registered_flop_formula(operator.op)):
        return 0
    kwargs = {name: from_specs(value) for name, value in step.kwargs.items()}
    flops: Size = from_symint(formula(*from_specs(step.args), **kwargs, out_val=from_specs(step.result)))
    return flops


def _counts(names: str) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        _FORMULAS.update({f"aten.{name}": formula for name in names.split()})
        return formula

    return register


def _tensors(a: Any) -> list[TensorSpec]:
    return [x for x in vars(a).values() if type(x) is TensorSpec]


@_counts("mm bmm _scaled_mm _scaled_mm_v2 _int_mm _weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu")
def _product(a: Any, result: TensorSpec) -> Size:
    return 2 * result.numel() * _tensors(a)[0].shape[-1]


@_counts("addmm addmm_ baddbmm baddbmm_ addbmm addbmm_ _addmm_activation _scaled_addmm _scaled_addmm_")
def _added_product(a: Any, result: TensorSpec) -> Size:
    return 2 * _tensors(a)[1].numel() * result.shape[-1]


@_counts("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
def _grouped_product(a: Any, result: TensorSpec) -> Size:
    """The groups are taken to cover the dimension that they divide."""
    left, right = _tensors(a)[:2]
    return 2 * (left.numel() if right.ndim == 3 else product(left.shape[-2:])) * right.shape[-1]


_counts("_trilinear")(lambda a, result: 2 * trilinear_products(a)[0])


def _convolved(x: TensorSpec, weight: TensorSpec, output: TensorSpec, is_transposed: bool) -> Size:
    return 2 * (x if is_transposed else output).numel() * product(weight.shape[1:])


@_counts("""
    convolution _convolution convolution_overrideable cudnn_convolution cudnn_convolution_relu mkldnn_convolution
    cudnn_convolution_add_relu _slow_conv2d_forward slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d
    _conv_depthwise2d conv_depthwise3d _nnpack_spatial_convolution
""")
def _convolution(a: Any, result: TensorSpec) -> Size:
    x, weight = _tensors(a)[:2]
    return _convolved(x, weight, result, getattr(a, "transposed", False))


@_counts("cudnn_convolution_transpose slow_conv_transpose2d slow_conv_transpose3d")
def _transposed_convolution(a: Any, result: TensorSpec) -> Size:
    return _convolved(a.self, a.weight, result, True)


@_counts("convolution_backward")
def _convolution_backward(a: Any, result: Any) -> Size:
    """torch's counter takes the weight's gradient to join every input channel to every output, whatever the groups."""
    each = _convolved(a.input, a.weight, a.grad_output, a.transposed)
    return each * (a.output_mask[0] + a.output_mask[1] * a.groups)  # type: ignore[no-any-return]


def _scores(a: Any, *, length_at: int) -> Size:
    """The number of attention scores. Sequences that are packed together count at their longest."""
    offsets = getattr(a, "cum_seq_q", None) or getattr(a, "cu_seqlens_q", None)
    if offsets and (length_at == -3 or a.query.ndim == 3):
        longest = (a.max_q, a.max_k) if hasattr(a, "max_q") else (a.max_seqlen_q, a.max_seqlen_k)
        return (offsets.shape[0] - 1) * a.query.shape[-2] * product(longest)  # type: ignore[no-any-return]
    return product(a.query.shape[:-1]) * a.key.shape[length_at]  # type: ignore[no-any-return]


def _attention(a: Any, result: Any, *, length_at: int, products: tuple[int, int]) -> Size:
    return 2 * _scores(a, length_at=length_at) * (products[0] * a.query.shape[-1] + products[1] * a.value.shape[-1])  # type: ignore[no-any-return]


for _kernel in ("flash_attention", "efficient_attention", "cudnn_attention", "flash_attention_for_cpu"):
    # The backward pass computes the scores again, and then two gradients for each of the two products.
    for _suffix, _inner, _products in (("", "_forward", (1, 1)), ("_backward", "_backward", (3, 2))):
        _counts(f"_scaled_dot_product_{_kernel}{_suffix}")(partial(_attention, length_at=-2, products=_products))
        _at = -2 if _kernel == "cudnn_attention" else -3
        _counts(f"_{_kernel}{_inner}")(partial(_attention, length_at=_at, products=_products))
for _kernel in ("flash_attention", "cudnn_attention"):
    _counts(f"_{_kernel}_forward_no_dropout_inplace")(_FORMULAS[f"aten._{_kernel}_forward"])


def _recurrence(x: TensorSpec, weights: Any) -> Size:
    """Each token meets every matrix once."""
    return 2 * product(x.shape[:-1]) * sum(w.numel() for w in weights if w is not None and w.ndim == 2)


@_counts("lstm gru rnn_tanh rnn_relu")
def _recurrent_layers(a: Any, result: Any) -> Size:
    return _recurrence(_tensors(a)[0], a.params)


_counts("_cudnn_rnn")(lambda a, result: _recurrence(a.input, a.weight))
_counts("_cudnn_rnn_backward")(lambda a, result: _recurrence(a.input, a.weight) * (1 + a.output_mask[3]))
_counts("mkldnn_rnn_layer")(lambda a, result: _recurrence(a.input, (a.weight0, a.weight1)))
_counts("mkldnn_rnn_layer_backward")(lambda a, result: 2 * _recurrence(a.input, (a.weight1, a.weight2)))
