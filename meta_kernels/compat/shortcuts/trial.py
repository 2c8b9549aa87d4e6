"""For a shortcut's self-test: a tiny trace with and without it, which shares no state with a trace of the user's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from meta_kernels.compat import fake
from meta_kernels.compat.patching import Change, Rollback, with_rollback


def changes_nothing(changes: Sequence[Change], work: Callable[[Any, Any], Any]) -> bool:
    """`work(tracer, n)` gets a symbolic size that the tracer follows. Compares its result, the graph and the guards."""
    with fake.apart_from_tracing():
        plain, quick = [with_rollback(partial(_traced, made, work)) for made in ((), changes)]
    return plain == quick


def _traced(changes: Sequence[Change], work: Callable[[Any, Any], Any], rollback: Rollback) -> str:
    for change in changes:
        change(rollback)
    env, tracer = ShapeEnv(), proxy_tensor.PythonKeyTracer()
    tracer.graph = torch.fx.Graph()
    n = fake.number(env, fake.new_backed_symbol(env, "n", 3, 2, None), 3)
    proxy_tensor.track_tensor_tree(n, tracer.create_proxy("placeholder", "n", (), {}), constant=None, tracer=tracer)
    with proxy_tensor.ProxyTorchDispatchMode(tracer, "symbolic"):
        result = work(tracer, n)
    tracer.graph.eliminate_dead_code()
    nodes = [(node.format_node(), node.meta) for node in tracer.graph.nodes]
    return str([result, nodes, [guard.expr for guard in env.guards]])
