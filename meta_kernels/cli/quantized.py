"""Stand-ins for the layers and the optimizer of bitsandbytes. They allocate what those do, and compute nothing."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.overrides import handle_torch_function

from meta_kernels.device.functions.mode import FunctionMode, handles

_BLOCK = 64  # 4-bit weights that share a scale
_NESTED_BLOCK = _STATE_BLOCK = 256  # scales that share a scale of their own; moments that share one
_LEAST_QUANTIZED_STATE = 4096  # elements


def _frozen(*shape: int, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=dtype, device="meta"), requires_grad=False)


class QuantizedLinear(nn.Linear):
    """It is a `Linear` so that peft can wrap it."""

    def __init__(self, inputs: int, outputs: int, bias: nn.Parameter | None) -> None:
        super().__init__(inputs, outputs, bias=False, device="meta")
        self.register_parameter("bias", bias)
        self.requires_grad_(False)


class Linear4bit(QuantizedLinear):
    """`dtype` is the one that float16 inputs are computed in."""

    def __init__(self, inputs: int, outputs: int, bias: Any, *, is_nested: bool, dtype: torch.dtype) -> None:
        super().__init__(inputs, outputs, bias)
        blocks = -(-inputs * outputs // _BLOCK)
        self.weight = _frozen((inputs * outputs + 1) // 2, 1, dtype=torch.uint8)
        self.absmax = _frozen(blocks, dtype=torch.uint8 if is_nested else torch.float32)
        self.nested_absmax = _frozen(-(-blocks // _NESTED_BLOCK), dtype=torch.float32) if is_nested else None
        self.compute_dtype = dtype

    def forward(self, input: torch.Tensor) -> Any:
        x = input.to(self.compute_dtype) if input.dtype is torch.float16 else input
        return _product(x, self.weight, self.absmax, self.bias, (self.out_features, self.in_features)).to(input.dtype)


class Linear8bit(QuantizedLinear):
    def __init__(self, inputs: int, outputs: int, bias: Any) -> None:
        super().__init__(inputs, outputs, bias)
        self.weight, self.scales = _frozen(outputs, inputs, dtype=torch.int8), _frozen(outputs, dtype=torch.float32)

    def forward(self, input: torch.Tensor) -> Any:
        return _product(input, self.weight, None, None, (self.out_features, self.in_features))


def _product(x: torch.Tensor, *weights: Any) -> Any:
    """It reaches the function mode as one call, so that a layer around it can be replayed."""
    return handle_torch_function(_product, (x,), x, *weights)


@handles(_product, replayable=True)
def _answer_product(mode: FunctionMode, func: Any, *args: Any) -> Any:
    with mode:
        return _Product.apply(*args)  # type: ignore[no-untyped-call]


class _Product(torch.autograd.Function):
    """Only 4-bit weights have an `absmax`."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, absmax: Any, bias: Any, shape: Any) -> torch.Tensor:
        nested = absmax.numel() if absmax is not None and absmax.dtype is torch.uint8 else 0
        ctx.weight = shape, x.dtype, nested
        if absmax is not None:  # a bound: for a few rows bitsandbytes has a kernel that needs no whole weight
            return nn.functional.linear(x, _dequantized(x, *ctx.weight), None if bias is None else bias.to(x.dtype))
        rows = x.reshape(-1, shape[1])
        ctx.rows = rows if ctx.needs_input_grad[0] else None  # kept where checkpointing cannot drop it
        half = rows.half()
        _quantized = half.to(torch.int8)
        half.abs().ge(0)  # the search for outliers, whose few columns are not counted
        del half
        sums = weight.new_empty(rows.shape[0], shape[0], dtype=torch.int32)
        return sums.half().to(x.dtype).view(*x.shape[:-1], shape[0])

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return grad @ _dequantized(grad, *ctx.weight).to(grad.dtype), None, None, None, None


def _dequantized(beside: torch.Tensor, shape: tuple[int, int], dtype: torch.dtype, nested: int) -> torch.Tensor:
    """`nested` counts the scales that are quantized themselves, and so are unpacked first."""
    _scales = beside.new_empty(nested, dtype=torch.float32) if nested else None
    return beside.new_empty(shape, dtype=dtype)


class Adam8bit(torch.optim.Optimizer):
    """Two moments of a byte each, updated in place."""

    def __init__(self, params: Any, **settings: Any) -> None:
        if unknown := settings.keys() - {"lr", "betas", "eps", "weight_decay"}:
            raise ValueError(f"an 8-bit optimizer takes no {min(unknown)}")
        super().__init__(params, settings)

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for x in (x for group in self.param_groups for x in group["params"] if x.grad is not None):
                is_small = x.numel() < _LEAST_QUANTIZED_STATE
                for moment in () if self.state[x] else "12":
                    self.state[x][f"state{moment}"] = x.new_zeros(
                        x.shape, dtype=torch.float32 if is_small else torch.uint8
                    )
                    if not is_small:
                        self.state[x][f"absmax{moment}"] = x.new_zeros(
                            -(-x.numel() // _STATE_BLOCK), dtype=torch.float32
                        )
                x.add_(x.grad)
