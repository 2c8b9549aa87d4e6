"""A graph's nodes between the start and the end of a `vmap`. torch's batching rules run them, in one trace."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from meta_kernels.core.checks import replaced
from meta_kernels.core.layout import view_of
from meta_kernels.core.spec import TensorSpec
from meta_kernels.graphs import private
from meta_kernels.graphs.python_calls import invoke, without_grad
from meta_kernels.report.trees import map_tree

if TYPE_CHECKING:
    from meta_kernels.graphs.walk import Walk


def run_vmap(walk: Walk, start: Node) -> set[Node]:
    """Gives a result to each node of the vmap that `start` opens, and returns those after it."""
    live: dict[Node, Any] = {}
    done: list[Node] = []
    node, depth = start, 0
    with walk.python.tracing() as tracer:
        try:
            while node.op != "output" and (depth or not done):
                walk.node = node
                for source in node.all_input_nodes:
                    if source not in live:
                        live[source] = map_tree(tracer.admit, walk.values[source])
                if node.op == "get_attr":
                    live[node] = walk.target_of(node)
                else:
                    private.require_runnable(node.target, private.VMAP_STEPS)
                    live[node] = invoke(node, walk.target_of(node), live)
                depth += (node.target in private.ENTER_VMAP) - (node.target in private.EXIT_VMAP)
                walk.values[node] = map_tree(partial(_one_example, tracer), live[node])
                done.append(node)
                node = node.next
        finally:
            for _ in range(depth):
                private.EXIT_VMAP[0]()
        for source, value in live.items():  # an in-place op may have reshaped a tensor from outside
            if type(walk.values[source]) is TensorSpec and (now := _one_example(tracer, value)) != walk.values[source]:
                walk.change(source, now)
    return set(done[1:])


def _one_example(tracer: Any, value: Any) -> Any:
    """A value as the mapped function sees it, without its batch dimensions."""
    spec = without_grad(tracer.release(value))
    for dim in private.batch_dims(value) if isinstance(value, torch.Tensor) else ():
        spec = view_of(spec, replaced(spec.shape, dim), replaced(spec.stride, dim))
    return spec
