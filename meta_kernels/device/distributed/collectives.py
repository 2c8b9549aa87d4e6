"""Answers collectives from their rules, and keeps a trace from reaching other ranks."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from meta_kernels.compat import distributed as compat
from meta_kernels.compat.features import Feature
from meta_kernels.compat.ops import find, schema_of
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.checks import require
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.device.functions.mode import HANDLERS, FunctionMode
from meta_kernels.device.ops.internals import ANSWERS
from meta_kernels.device.session import Session
from meta_kernels.device.state.log import Log
from meta_kernels.device.threads import on_device, refusing, running
from meta_kernels.program.steps import Step
from meta_kernels.rules.process_groups import COLLECTIVES, Group
from meta_kernels.tensors.trees import flat, tensors_in

_ENTRIES = ("init_process_group", "new_group", "all_gather_object", "broadcast_object_list")


def _register() -> None:
    compat.define_functional_ops()
    HANDLERS[dist.all_to_all_single] = _all_to_all_single
    for name, collective in COLLECTIVES.items():
        if (op := find(name)) is not None:
            ANSWERS[id(op)] = (
                partial(_in_place, op, collective.writes) if op.namespace == "c10d" else partial(_named, op)
            )
    if (op := find("_c10d_functional::_wrap_tensor_autograd")) is not None:
        ANSWERS[id(op)] = _pending


def _changes() -> list[Change]:
    _register()
    meet, make = compat.group_makers()
    objects = [
        Patch(home, name, on_device(replacement))
        for home in (dist, dist.distributed_c10d)
        for name, replacement in (("all_gather_object", _gather_object), ("broadcast_object_list", _broadcast_objects))
    ]
    return [Patch(*meet, on_device(_refuse_to_meet)), Patch(*make, on_device(_new_group)), *objects]


def _with_group(operator: Operator, given: Any) -> list[Any]:
    """The group may be destroyed before a report asks for its size."""
    args = list(given)
    at = next(at for at, name in enumerate(operator.signature.names) if name in ("process_group", "group_name"))
    if (group := compat.group_behind(args[at])) is not None:
        args[at] = Group(group.group_name, group.size(), group.rank(), compat.is_fake(group))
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
    returns = len(schema_of(op).returns)
    return (
        (args[0], compat.finished_work(results)) if returns == 2 else compat.finished_work(results) if returns else None
    )


def _all_to_all_single(mode: FunctionMode, func: Any, output: Any, input: Any, **options: Any) -> Any:
    """The op's schema takes plain ints for the split sizes, which would pin them."""
    splits = [list(options.get(name) or ()) for name in ("output_split_sizes", "input_split_sizes")]
    group = options.get("group") or dist.group.WORLD
    if torch.SymInt not in map(type, flat(splits)) or not isinstance(group, dist.ProcessGroup):
        return mode.call(func, (output, input), options)
    require(output.dtype is input.dtype, "the output and the input must have one dtype", like=ValueError)
    tensors = [x.wait() if compat.is_pending(x) else x for x in (output, input)]
    work = _in_place(torch.ops.c10d.alltoall_base_.default, True, mode.session.log, *tensors, group, *splits)
    return dist.Work.unbox(work) if options.get("async_op") else None


def _gather_object(
    session: Session, original: Any, object_list: list[Any], obj: Any, group: Any = None, **_: Any
) -> None:
    if (ranks := dist.get_world_size(group)) > 0:
        require(len(object_list) >= ranks, "object_list must have a place for each of {} ranks", ranks, like=IndexError)
        session.scope.assume("every rank gives an object like this rank's")
        object_list[:ranks] = [copy.copy(obj) for _ in range(ranks)]


def _broadcast_objects(
    session: Session, original: Any, object_list: Any, src: Any = None, group: Any = None, *args: Any, **options: Any
) -> None:
    if (source := options.get("group_src")) is None:
        is_source = dist.get_rank() == (src or 0)
    else:
        is_source = dist.get_rank(group) == source
    if not is_source and dist.get_rank(group) >= 0:
        raise UnsupportedOp("broadcast_object_list receives objects that only another rank knows; trace the source")


def _refuse_to_meet(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
    raise UnsupportedOp(
        "a trace does not connect to other ranks; call it inside meta_kernels.distributed.fake_world(...), "
        "in place of init_process_group"
    )


def _new_group(
    session: Session, original: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kw: Any
) -> Any:
    if str(backend) != "fake":
        if dist.is_initialized():
            remedy = "leave the backend out" if dist.get_backend() == "fake" else "make the group before the trace"
            raise UnsupportedOp(f"a trace does not connect to other ranks, so it makes no {backend} group; {remedy}")
        _refuse_to_meet(session, original)
    if not dist.is_initialized():
        compat.end_groups_after(session.rollback)
    return original(size, rank, ranks, backend, *args, **kw)


FEATURE = Feature("torch.distributed", _changes, compat.test_groups, refusing(dist, *_ENTRIES))
