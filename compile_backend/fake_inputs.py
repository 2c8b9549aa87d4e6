"""Fake tensors for specs, so that Dynamo can capture a graph with no data and no GPU."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate

from compile_backend.restore import copied
from meta_kernels import TensorSpec
from meta_kernels.compat import dynamo as compat
from meta_kernels.compat.tensors import disguised, undisguised
from symbolic import Dim, Expr, evaluate


class FakeInputs:
    """Without a GPU, torch cannot even index a fake CUDA tensor. Dynamo then sees `cuda:N` as `meta:N`."""

    def __init__(self) -> None:
        self.mode = compat.fake_mode()
        self._sizes: dict[str, int] = {}
        self._is_disguising = False

    def make(self, value: Any) -> Any:
        if not isinstance(value, TensorSpec):
            return self.mode.from_tensor(value) if isinstance(value, torch.Tensor) else self._example(value)
        device = value.device
        if value.is_cuda and not torch.cuda.is_available():
            device, self._is_disguising = disguised(device), True
        shape, stride = list(map(self._example, value.shape)), list(map(self._example, value.stride))
        tensor = compat.fake_tensor(self.mode, shape, stride, value.dtype, device)
        for dim, size in enumerate(value.shape):
            if isinstance(size, Expr):
                compat.mark_dynamic(tensor, dim)
        return tensor.requires_grad_(value.requires_grad)

    def run(self, module: GraphModule, *inputs: Any) -> Any:
        """Even a fake mode would really write a real tensor, so every value is made fake first."""
        mode = self.mode

        class Faking(Interpreter):
            def run_node(self, node: Node) -> Any:
                value = super().run_node(node)
                return mode.from_tensor(value) if type(value) in (torch.Tensor, torch.nn.Parameter) else value

        with mode:
            return Faking(module).run(*inputs)

    def spec_of(self, x: torch.Tensor) -> TensorSpec:
        return TensorSpec.from_tensor(x).replace(device=self._revealed(x.device))

    def revealed(self, module: GraphModule) -> GraphModule:
        """A copy that names the devices that were meant."""
        module = copied(module)
        for node in module.graph.nodes:
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), self._revealed)
        module.recompile()
        return module

    def _revealed(self, value: Any) -> Any:
        return undisguised(value) if self._is_disguising and isinstance(value, torch.device) else value

    def _example(self, size: Any) -> Any:
        if not isinstance(size, Expr):
            return size
        for dim in sorted(size.symbols, key=str):
            self._sizes.setdefault(dim.name, _example_size(dim, len(self._sizes)))
        return evaluate(size, self._sizes)


def _example_size(dim: Dim, number: int) -> int:
    """Dimensions get different sizes, or Dynamo would take them for one."""
    size = -(-max(dim.min, 7 + 2 * number) // dim.multiple_of) * dim.multiple_of
    return size if dim.max is None else min(size, dim.max - dim.max % dim.multiple_of)
