"""`meta_eager` and `checked`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter, call
from typing import Any

import torch
from torch.fx import GraphModule

from compile_backend import plan
from compile_backend.check import Check, unless_gap
from compile_backend.inputs import InputTest
from compile_backend.restore import restored
from compile_backend.rewrite import Rewrite
from meta_kernels import ShapeError, target
from meta_kernels.compat import dynamo as compat

Backend = Callable[..., Callable[..., Any]]


def meta_eager(
    graph: GraphModule, example_inputs: Sequence[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """Checks a Dynamo or ATen graph, groups its elementwise calls, and returns Python that calls eager's ops.

    `mode` and `options` tune generated kernels, of which there are none, so they change nothing.
    """
    if (check := _check(graph, example_inputs)) is None:
        return graph.forward
    try:
        with target(check.target):
            run = unless_gap(lambda: _rewritten(check, example_inputs))
    except ShapeError:  # The graph passed, so the fault is in the rewrite.
        run = None
    return run or _behind(check, check.module.forward)


def checked(backend: str | Backend) -> Backend:
    """`backend`, which now sees only graphs that pass the check. It may be an `aot_autograd` compiler too."""
    if not isinstance(backend, str) and not callable(backend):
        raise TypeError(f"checked takes a backend's name or a callable, but got {type(backend).__name__}")
    compiler = compat.lookup_backend(backend)
    # Dynamo reuses code only for an equal backend.
    found = next((known for known in _CHECKED if known.compiler == compiler), None) or _Checked(compiler)
    found.is_reset = False
    _CHECKED.add(found)
    return found


class _Checked:
    def __init__(self, compiler: Any) -> None:
        self.compiler, self.is_reset = compiler, False
        self.__name__ = f"checked_{getattr(compiler, '__name__', type(compiler).__name__)}"

    def __call__(self, graph: GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
        self.is_reset = False
        if check := _check(graph, example_inputs):
            check.keep_graph()
        if options and compat.is_inductor(self.compiler):  # It takes `mode` and `options` in another form.
            compiled = compat.inductor(**options)(graph, example_inputs)
        else:
            compiled = self.compiler(graph, example_inputs, **options)
        return _behind(check, compiled) if check else compiled

    def reset(self) -> None:
        """Dynamo calls it once for each `torch.compile` that named this backend. It is passed on once."""
        if not self.is_reset:
            self.is_reset = True
            inner = compat.inductor() if compat.is_inductor(self.compiler) else self.compiler
            if hasattr(inner, "reset"):
                inner.reset()


_CHECKED: weakref.WeakSet[_Checked] = weakref.WeakSet()


def _check(graph: GraphModule, example_inputs: Sequence[Any]) -> Check | None:
    compat.BACKEND.require()
    if (count := len(graph.graph.find_nodes(op="placeholder"))) != len(example_inputs):
        raise TypeError(f"the graph takes {count} inputs, but got {len(example_inputs)}")
    return unless_gap(lambda: Check(restored(graph), example_inputs))


def _rewritten(check: Check, example_inputs: Sequence[Any]) -> Callable[..., Any] | None:
    rewrite = Rewrite(check, example_inputs)
    if rewrite.module is None:
        return None
    planned, as_written, waits = rewrite.module.forward, check.module.forward, rewrite.waits_for_gpu
    are_as_planned = InputTest(rewrite.tensors)
    for size in rewrite.plan.temporaries if rewrite.plan else ():  # the sizes may grow after the plan is made
        check.narrow(size <= 2 * plan.MAX_TEMPORARIES)
    # The module keeps these alive for as long as the graph may run.
    attributes = [weakref.ref(attrgetter(name)(check.module)) for name in rewrite.attributes]

    def run(*inputs: Any) -> Any:
        sizes, whole = check.sizes(inputs), (*inputs, *map(call, attributes))
        is_safe = check.holds(sizes, inputs) and are_as_planned(whole)
        if is_safe and not (waits and torch.cuda.is_current_stream_capturing()):
            return planned(*whole)
        return as_written(*inputs)

    return run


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
