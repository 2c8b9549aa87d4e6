"""Answers collectives from their rules, and keeps a trace from reaching other ranks."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.compat import distributed as compat
from meta_kernels.compat.ops import find, schema_of
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.program.steps import Step
from meta_kernels.rules.process_groups import COLLECTIVES, Group
from meta_kernels.tensors.trees import tensors_in
from meta_kernels.tracing.ops.internals import ANSWERS
from meta_kernels.tracing.state.log import Log
from meta_kernels.tracing.tracer import Tracer, running, while_tracing


def register() -> None:
    for name, collective in COLLECTIVES.items():
        if (op := find(name)) is not None:
            ANSWERS[id(op)] = (
                partial(_in_place, op, collective.writes) if op.namespace == "c10d" else partial(_named, op)
            )
    if (op := find("_c10d_functional::_wrap_tensor_autograd")) is not None:
        ANSWERS[id(op)] = _pending


def changes() -> list[Change]:
    meet, make = compat.group_makers()
    return [Patch(*meet, while_tracing(_refuse_to_meet)), Patch(*make, while_tracing(_new_group))]


def _with_group(operator: Operator, args: Any) -> list[Any]:
    """The group may be destroyed before a report asks for its size."""
    args = list(args)
    at = next(at for at, name in enumerate(operator.signature.names) if name in ("process_group", "group_name"))
    if (group := compat.group_behind(args[at])) is not None:
        args[at] = Group(group.group_name, group.size(), group.rank(), group.name() == "fake")
    return args


def _named(op: Any, log: Log, *args: Any, **kwargs: Any) -> Any:
    """A functional collective, which names its group."""
    operator = operator_for(op)
    return running().mode.run(operator, _with_group(operator, args), kwargs)


def _pending(log: Log, tensor: torch.Tensor) -> Any:
    return compat.pending(tensor)


def _in_place(op: Any, writes: bool, log: Log, *args: Any, **kwargs: Any) -> Any:
    """A `c10d` op. It writes its first argument, although its schema does not say so, and returns work to wait for."""
    operator, mode = operator_for(op), running().mode
    given = [None if isinstance(x, torch.ScriptObject) else x for x in _with_group(operator, args)]
    tensors: list[Any] = []
    specs, named, *_ = mode.answer(operator, given, kwargs, tensors)
    tensors = list(map(mode.to_spec_tensor, tensors))
    for x in tensors:  # backends ask for dense tensors
        mode.commit_guards(x)
    step = log.run.add_opaque(Step(operator, specs, named, [x.record for x in tensors], None, log.where()))
    results = tensors_in(args[0])
    step.written = step.operands[: len(results)] if writes else ()
    for x in step.written:
        x.storage.write()
        x.storage.is_known = False
    returns = len(schema_of(op).returns)
    return (
        (args[0], compat.finished_work(results)) if returns == 2 else compat.finished_work(results) if returns else None
    )


def _refuse_to_meet(tracer: Tracer, original: Any, *args: Any, **kwargs: Any) -> Any:
    raise UnsupportedOp(
        "a trace does not connect to other ranks; call it inside meta_kernels.distributed.fake_world(...), "
        "in place of init_process_group"
    )


def _new_group(
    tracer: Tracer, original: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kw: Any
) -> Any:
    if str(backend) != "fake":
        _refuse_to_meet(tracer, original)
    if not torch.distributed.is_initialized():
        compat.end_groups_after(tracer.rollback)
    return original(size, rank, ranks, backend, *args, **kw)
