"""`trace`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from typing import Any

import torch

from meta_kernels.compat.collector import pause_collector
from meta_kernels.compat.dispatcher import keep_torch_function
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.scope import Scope, in_new_scope
from meta_kernels.core.spec import SubclassSpec, TensorSpec, as_device
from meta_kernels.device import files
from meta_kernels.device.replay.blocks import NeedsLongWay
from meta_kernels.program import contents
from meta_kernels.report.blame import explain
from meta_kernels.report.report import Report
from meta_kernels.tensors.sparse import is_real_sparse
from meta_kernels.tensors.subclasses import is_subclassed
from meta_kernels.tensors.trees import map_tree
from meta_kernels.tracing.patches import intercept
from meta_kernels.tracing.state import errors
from meta_kernels.tracing.state.moves import roots
from meta_kernels.tracing.state.type_checks import TypeChecks
from meta_kernels.tracing.tracer import Tracer
from meta_kernels.tracing.values.plans import OVERRIDES

_CAPACITY: ContextVar[int | None] = ContextVar("capacity", default=None)  # if the program is to run out of memory


def trace(
    fn: Callable[..., Any], /, *inputs: Any, hints: Mapping[str, int] | None = None, device: Any = None, **kwargs: Any
) -> Report:
    """Runs `fn(*inputs, **kwargs)` on shapes alone. Inputs may nest, and hold specs, dimensions and other values.

    hints: sizes by name, which choose the path where the code branches on a size.
    device: traces modules as if they had been moved there.

    Any exception carries what was learnt before it, as its `report` attribute.
    """
    if not callable(fn):
        raise TypeError(f"trace takes a function or module, but got {type(fn).__name__}")
    is_grad_enabled, overrides = torch.is_grad_enabled(), OVERRIDES.get()
    type_checks, may_restart = TypeChecks(), True

    def again(hints: Mapping[str, int], capacity: int | None = None) -> Report:
        context = copy_context()
        context.run(_CAPACITY.set, capacity)
        context.run(OVERRIDES.set, overrides)
        with torch.set_grad_enabled(is_grad_enabled):
            return context.run(trace, fn, *inputs, hints=hints, device=device, **kwargs)

    def run(scope: Scope) -> Report:
        given = map_tree(lambda x: _declared(scope, x), (inputs, kwargs))
        scope.set_hints(hints)
        tracer = Tracer(scope, None if device is None else as_device(device))
        tracer.follow_program()
        if capacity := _CAPACITY.get():
            tracer.capacity = capacity
            tracer.follow_calls()

        def call() -> Any:
            root, tree = getattr(fn, "__self__", fn), []
            if isinstance(root, torch.nn.Module):
                tree = tracer.modules.name_tree(root, "")
            tracer.undo_log.generators.watch_shared()
            tracer.undo_log.keep(fn)
            args, named = map_tree(tracer.wrap_input, given)
            reached = roots(tracer.undo_log.modules)  # the code may use one without calling it
            for module in reached if tracer.moves else ():
                tracer.moves.move(module)  # type: ignore[union-attr]
            if not capacity:
                tracer.replay_modules(may_restart=may_restart)
            try:
                result = fn(*args, **named)
            finally:
                if tracer.blocks:
                    tracer.blocks.drop_casts()
                for reason in tracer.undo_log.positions.moved():
                    scope.assume(reason)
            if caught := errors.swallowed(tracer.own_errors):
                raise caught
            for reason in tracer.undo_log.generators.assumptions():
                if all(each.reason != reason for each in scope.assumptions):
                    scope.assume(reason)
            for module in [] if tree else reached:
                if any(id(x) in tracer.stand_ins.table for x in module.parameters()):
                    tracer.modules.name_tree(module, type(module).__name__)
            tracer.log.run.has_ended = True  # what is alive now outlives the run
            return map_tree(tracer.unwrap_output, result), tracer.undo_log.mentions("OutOfMemoryError")

        def on_own_disk(rollback: Rollback) -> Any:
            files.use(tracer, rollback)
            return intercept(tracer, call)

        try:
            outputs, may_recover = with_rollback(on_own_disk)
        except (Exception, SystemExit) as raised:
            error: Any = raised if isinstance(raised, SystemExit) else tracer.diagnose(raised)
            tracer.finish(None, has_failed=True)
            if (scope.dims or scope.value_reads) and type_checks.learn_from(raised):
                raise errors.Restart from None
            with contextlib.suppress(AttributeError):  # a user's exception class may take no attributes
                error.report = explain(Report(scope, None, tracer.log, error))
            if error is raised:
                raise
            raise error.with_traceback(raised.__traceback__) from None
        tracer.finish(outputs, has_failed=False)
        return Report(scope, outputs, tracer.log, again=again, may_recover=may_recover)

    def attempt(rollback: Rollback) -> Report:
        keep_torch_function(rollback)
        type_checks.apply(rollback)
        pause_collector(rollback)  # our own garbage would have the program's cycles freed sooner than in eager
        return in_new_scope(run)

    while True:
        try:
            return with_rollback(attempt)
        except errors.Restart:
            pass
        except NeedsLongWay:
            may_restart = False


def _declared(scope: Scope, value: Any) -> Any:
    if type(value) is SubclassSpec:
        raise UnsupportedOp(f"give trace the {value.cls.__name__} itself, or make one inside the traced function")
    if is_real_sparse(value):
        return value
    keeps_values = type(value) is torch.Tensor and value.numel() <= contents.SMALL
    if keeps_values or is_subclassed(value):
        return value
    if isinstance(value, torch.Tensor):
        value = TensorSpec.from_tensor(value)
    elif isinstance(value, (torch.SymInt, torch.SymBool)):  # from a trace around this one
        value = value.node.value
    scope.declare(value)
    return value
