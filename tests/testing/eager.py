"""What real eager PyTorch does with a shape test at given sizes."""

import warnings

import torch

from meta_kernels import TensorSpec
from meta_kernels.tensors.trees import leaves, map_tree
from symbolic import Expr, evaluate


def shape_at(spec, sizes):
    return tuple(evaluate(n, sizes) for n in spec.shape)


def passes_in_eager(fn, inputs, returns, sizes):
    def real(x):
        if isinstance(x, TensorSpec):
            return torch.zeros(shape_at(x, sizes), dtype=x.dtype, device=x.device)
        return evaluate(x, sizes) if isinstance(x, Expr) else x

    try:
        with warnings.catch_warnings(action="ignore"):
            for _ in range(40):  # a program that draws numbers passes only if no draw makes it fail
                state = torch.get_rng_state()
                outputs = fn(*map_tree(real, inputs))
                if state.equal(torch.get_rng_state()):
                    break
    except (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError, TypeError):
        return False
    return returns is None or [(x.shape, x.dtype, x.device.type) for x in leaves(outputs)] == [
        (shape_at(x, sizes), x.dtype, x.device.type) for x in leaves(returns)
    ]
