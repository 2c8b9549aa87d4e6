"""`meta_eager` and `checked`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule

from compile_backend.check import Check
from compile_backend.emit import emit
from compile_backend.overlap import OverlapTest
from compile_backend.plan import Plan
from compile_backend.restore import restored
from meta_kernels.compat import dynamo as compat

Backend = Callable[..., Callable[..., Any]]


def meta_eager(graph: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Checks a Dynamo or ATen graph, groups its elementwise calls, and returns Python that calls eager's ops."""
    module = restored(graph)
    check = Check(module, example_inputs)
    plan = Plan(check)
    if not plan.rewrites:
        return _behind(check, module.forward)
    planned = emit(plan).forward
    overlaps = OverlapTest(module, *plan.effects.inputs())

    def run(*inputs: Any) -> Any:
        sizes = check.sizes(inputs)
        is_safe = check.holds(sizes, inputs) and not overlaps(sizes, inputs)
        return planned(*inputs) if is_safe else module.forward(*inputs)

    return run


def checked(backend: str | Backend) -> Backend:
    """`backend`, which now sees only graphs that pass the check. It may be an `aot_autograd` compiler too."""
    if not isinstance(backend, str) and not callable(backend):
        raise TypeError(f"checked takes a backend's name or a callable, but got {type(backend).__name__}")
    compiler: Any = compat.lookup_backend(backend)

    def checked_backend(graph: GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
        check = Check(restored(graph), example_inputs)
        check.keep_graph()
        if backend == "inductor" and options:  # it takes `mode` and `options` in another form
            return _behind(check, compat.inductor(**options)(graph, example_inputs))
        return _behind(check, compiler(graph, example_inputs, **options))

    return checked_backend


def _behind(check: Check, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Checks each new set of sizes before the call, if some could be refused."""
    if not check.is_conditional:
        return compiled
    is_boxed = compat.is_boxed(compiled)

    def run(*args: Any) -> Any:
        inputs = args[0] if is_boxed else args
        check.holds(check.sizes(inputs), inputs)
        return compiled(*args)

    if is_boxed:
        compat.mark_boxed(run)
    return run
