"""Tensor methods and constructors that do not work through ops alone: devices, values, strides and copies."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.ops import find, run_composite
from meta_kernels.core.checks import require
from meta_kernels.core.dtypes import INTEGER, require_fits
from meta_kernels.core.layout import is_contiguous
from meta_kernels.core.operators import operator_for
from meta_kernels.core.scope import depends_on_values
from meta_kernels.core.spec import CPU, unrecorded_spec
from meta_kernels.device.functions import reads
from meta_kernels.device.functions.mode import HANDLERS, FunctionMode, handles
from meta_kernels.device.ops import layout_guards
from meta_kernels.device.session import Session
from meta_kernels.device.threads import running
from meta_kernels.program import contents
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.steps import Step
from meta_kernels.program.values import only_value, pinned
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.tensor import FIELDS, SpecTensor, device_of, disguised, shown
from meta_kernels.tensors.trees import leaves, map_tree
from symbolic import Cond, Undecided, from_symint, ne
from symbolic.conditions import FALSE, TRUE, all_of

Tensor: Any = torch.Tensor
aten = torch.ops.aten

_NUMBERS = frozenset({bool, int, float})
_TYPE_NAMES = {
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "Float",
    torch.float64: "Double",
    torch.uint8: "Byte",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
    torch.bool: "Bool",
    torch.complex64: "ComplexFloat",
    torch.complex128: "ComplexDouble",
}


for _name, _read in {
    "device": lambda device: device,
    "is_cuda": lambda device: device.type == "cuda",
    "is_meta": lambda device: device.type == "meta",
}.items():
    HANDLERS[getattr(Tensor, _name).__get__] = lambda mode, func, x, read=_read: read(device_of(x))
HANDLERS[Tensor.get_device] = lambda mode, func, x: -1 if device_of(x).index is None else device_of(x).index
HANDLERS[dispatcher.has_compatible_shallow_copy_type] = lambda mode, func, x, y: True
HANDLERS[compat.device] = lambda mode, func, *args, **options: func(*map(_named, args[:1]), *args[1:], **options)


def _named(device: Any) -> Any:
    """A bare index means a GPU, which a build without CUDA does not know."""
    return f"cuda:{device}" if type(device) is int and device >= 0 else device


@handles(dispatcher.parse_to)
def _parse_to(mode: FunctionMode, func: Any, *args: Any, **options: Any) -> Any:
    if "device" in options:
        options["device"] = _named(options["device"])
    device, *rest = func(*map(_named, args[:1]), *args[1:], **options)
    return device and compat.undisguised(device), *rest


@handles(Tensor.pin_memory)
def _pin_memory(mode: FunctionMode, func: Any, x: Any, device: Any = None) -> Any:
    return x if _is_pinned(mode, func, x) else torch.ops.aten._pin_memory(x)


@handles(Tensor.is_pinned)
def _is_pinned(mode: FunctionMode, func: Any, x: Any, device: Any = None) -> Any:
    if type(x) is not SpecTensor:
        return aten.is_pinned.default(x)
    run, storage = mode.session.log.run, x.record.storage
    if storage.is_pinned or run.is_concrete or storage.spec.is_cuda:
        return storage.is_pinned
    step = run.steps[storage.made]  # the driver may not have followed it
    return step.op == "aten._to_copy" and step.operands[0].spec.is_cuda and bool(step.named().get("non_blocking"))


@handles(Tensor.share_memory_)
def _share_memory(mode: FunctionMode, func: Any, x: Any) -> Any:
    if device_of(x) is CPU:  # another process may write it from now on
        x.memory.is_shared = True
        x.record.storage.write()
    return x


@handles(Tensor.is_shared)
def _is_shared(mode: FunctionMode, func: Any, x: Any) -> bool:
    return bool(x.is_cuda or x.memory.is_shared)


@handles(Tensor.cuda)
def _cuda(mode: FunctionMode, func: Any, x: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    return x.to(shown("cuda" if device is None else device), non_blocking=non_blocking, **options)


@handles(Tensor.type)
def _type(mode: FunctionMode, func: Any, x: Any, dtype: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    if dtype is None:
        return f"torch.{'cuda.' if device_of(x).type == 'cuda' else ''}{_TYPE_NAMES[x.dtype]}Tensor"
    if isinstance(dtype, torch.dtype):
        return x.to(dtype, **options)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    device = CPU if "cuda" not in name else device_of(x) if device_of(x).type == "cuda" else shown("cuda")
    wanted = next(
        (key for key, short in _TYPE_NAMES.items() if name.endswith(f".{short}Tensor")), torch.get_default_dtype()
    )
    return x.to(disguised(device), wanted, non_blocking, **options)


@handles(torch.tensor, torch.as_tensor, torch.asarray)
def from_data(mode: FunctionMode, func: Any, data: Any, *args: Any, device: Any = None, **options: Any) -> Any:
    """Builds on the CPU, where the values are kept, and then moves."""
    device = None if device is None else shown(device)
    if isinstance(data, torch.Tensor):
        return func(data, *args, device=device, **options)
    requires_grad = options.pop("requires_grad", False)
    is_pinned = options.pop("pin_memory", False)
    items = leaves(data)
    is_plain = _NUMBERS.issuperset(map(type, items))
    is_open = not is_plain and any(isinstance(item, (*SYMBOLIC_TYPES, SpecTensor)) for item in items)
    if is_open and any(type(item) is SpecTensor and item.is_cuda for item in items):
        mode.session.driver.wait()
    build = partial(func, map_tree(_placeholder, data) if is_open else data, *args, device=CPU, **options)
    tensor = _constant(mode.session, build) if is_plain else build()
    if is_open and any(
        isinstance(item, SYMBOLIC_TYPES) or (type(item) is SpecTensor and contents.value_of(item) is None)
        for item in items
    ):
        for item in items if tensor.dtype in INTEGER else ():
            if isinstance(item, SYMBOLIC_TYPES):
                require_fits(item.node.value, tensor.dtype)
        tensor.record.storage.contents = None
        tensor.record.stated = tuple([_stated(mode, item) for item in items])
    tensor = tensor if device is None or device is CPU else tensor.to(device)
    tensor = aten._pin_memory(tensor) if is_pinned else tensor
    return tensor.requires_grad_() if requires_grad else tensor  # under a transform, torch refuses the call itself


def _constant(session: Session, build: Callable[[], Any]) -> Any:
    """`build()`, for plain numbers. Nothing else holds their real tensor, so its stand-in has nothing to carry."""
    log = session.log
    if log.run.is_concrete or torch.is_inference_mode_enabled() or not dispatcher.is_alone(session.mode):
        return build()
    with for_real():
        spec = unrecorded_spec(real := build())
    record = log.run.add_leaf("constant", spec, (None, session.modules.current, id(real)), real, is_steady=True)
    tensor = log.tensor_for(record)
    tensor.original, record.storage.is_callers = real, False
    session.stand_ins.substitute(real, lambda: tensor)
    return tensor


def _stated(mode: FunctionMode, item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return dispatcher.unwrapped(mode.session.to_spec_tensor(item)).record.now()
    return item.node.value if isinstance(item, SYMBOLIC_TYPES) else item


def _placeholder(leaf: Any) -> Any:
    """The value, or else one of the same kind, since torch would pin a symbol to read it."""
    if isinstance(leaf, SpecTensor):
        with compat.without_dispatch_modes():
            values = contents.value_of(leaf)
            return torch.zeros((), dtype=leaf.dtype) if values is None else values
    return leaf.node.pytype() if isinstance(leaf, SYMBOLIC_TYPES) else leaf


@handles(Tensor.new_tensor)
def _new_tensor(
    mode: FunctionMode, func: Any, x: Any, data: Any, dtype: Any = None, device: Any = None, **options: Any
) -> Any:
    return from_data(
        mode, torch.tensor, data, dtype=dtype or x.dtype, device=device_of(x) if device is None else device, **options
    )


@handles(torch.tensor_split, Tensor.tensor_split)
def _tensor_split(mode: FunctionMode, func: Any, x: Any, *args: Any, **options: Any) -> Any:
    return func(x, *[_tolist(mode, func, arg) if type(arg) is SpecTensor else arg for arg in args], **options)


@handles(Tensor.new)
def _new(mode: FunctionMode, func: Any, x: Any, *args: Any, device: Any = None) -> Any:
    if len(args) == 1 and isinstance(args[0], torch.Tensor):
        return torch.ops.aten.alias(args[0])
    if len(args) == 1 and not isinstance(args[0], (int, torch.SymInt, torch.Size)):
        return _new_tensor(mode, func, x, args[0], device=device)
    return mode.call(
        Tensor.new_empty, (x, args[0] if args and type(args[0]) is torch.Size else args or (0,)), {"device": device}
    )


@handles(Tensor.__bool__)
def _bool(mode: FunctionMode, func: Any, x: Any) -> bool:
    if type(x) is not SpecTensor:
        return func(x)  # type: ignore[no-any-return]
    mode.session.driver.check_read(x)
    if contents.value_of(x) is not None:  # inference mode would leave the call to the rule, which reads no values
        return run_composite(aten.is_nonzero.default, (x,), {})  # type: ignore[no-any-return]
    if (value := only_value(mode.session.log.run, x.record)) is None:
        read = partial(mode.session.mode.run, operator_for(aten.is_nonzero.default), (x,), {})
        if type(value := from_symint(reads.once(mode.session, x, "truth", read))) is bool:
            return value
    try:
        return mode.session.truth(value if isinstance(value, Cond) else ne(value, 0))
    except Undecided:
        if (values := pinned(mode.session.log.run, x.record)) is None:
            raise
    with compat.without_dispatch_modes():
        return bool(values)


@handles(torch.equal, Tensor.equal, torch.allclose, Tensor.allclose)
def _comparison(mode: FunctionMode, func: Any, /, *args: Any, **options: Any) -> Any:
    """A symbolic bool, which may yet be asserted, or never looked at."""
    if len(args) < 2 or any(type(x) is not SpecTensor for x in args[:2]):
        return func(*args, **options)
    return mode.session.mode.run(operator_for(getattr(aten, func.__name__).default), args, options)


@handles(Tensor.nbytes.__get__)
def _nbytes(mode: FunctionMode, func: Any, x: Any) -> Any:
    return x.numel() * x.dtype.itemsize


@handles(Tensor.tolist)
def _tolist(mode: FunctionMode, func: Any, x: Any) -> Any:
    if device_of(x) is not CPU:
        running().driver.wait()
    if (values := contents.value_of(x)) is None and type(x) is SpecTensor and running().log.run.is_concrete:
        values = running().array(x.record.now())
    if values is not None:
        with compat.without_dispatch_modes():
            return values.tolist()
    if not x.dim():
        return reads.item(mode, func, x)
    reads.learn_length(mode.session, x)
    members = [_tolist(mode, func, x[at]) for at in range(x.shape[0])]
    if x.dim() == 1:
        reads.learn_counts(mode.session, x, members)
    return members


@handles(Tensor.numpy, Tensor.__array__)
def _numpy(mode: FunctionMode, func: Any, x: Any, *args: Any, **options: Any) -> Any:
    if func is Tensor.__array__ or not options.get("force"):
        require(
            not x.requires_grad or not torch.is_grad_enabled(), "a tensor that requires grad cannot become an array"
        )
        require(not (x.is_conj() or x.is_neg()), "a conjugate or negative view cannot become an array")
        require(device_of(x) is CPU, "a tensor on {} cannot become an array", device_of(x), like=TypeError)
    if x.is_cuda:
        mode.session.driver.wait()
    has_dtype = x.dtype not in (torch.bfloat16, torch.complex32) and not (x.is_floating_point() and x.itemsize == 1)
    require(has_dtype, "NumPy has no {}", x.dtype, like=TypeError)
    if (values := contents.value_of(x)) is None and type(x) is SpecTensor:
        values = pinned(mode.session.log.run, x.record)
    if values is None and type(x) is SpecTensor:
        values = mode.session.array(x.record)
    if values is None:
        place = mode.session.scope.describe_place()
        raise Undecided(f"a NumPy array needs the values of {dispatcher.unwrapped(x).spec}\n  at {place}")
    with compat.without_dispatch_modes():
        if type(x) is not SpecTensor or device_of(x) is not CPU or x.spec.is_conj or x.spec.is_neg:
            return func(values.clone(), *args, **options)
        return mode.session.arrays.lend(x, values, lambda real: func(real, *args, **options))


@handles(Tensor.stride, Tensor.storage_offset)
def _stride(mode: FunctionMode, func: Any, x: Any, *args: Any, **options: Any) -> Any:
    mode.session.mode.commit_guards(x)
    return func(x, *args, **options)


@handles(
    Tensor.view,
    Tensor.view_as,
    aten.view,
    aten.view.default,
    aten._unsafe_view,
    aten._unsafe_view.default,
    replayable=True,
)
def _view(mode: FunctionMode, func: Any, x: Any, *args: Any, **options: Any) -> Any:
    """Only a view that the code asks for can fail. One that `reshape` makes would be a copy on other strides."""
    view = func(x, *args, **options)
    plain = dispatcher.unwrapped(x)
    if getattr(plain, "deferred_guards", None) and layout_guards.merges_dimensions(
        plain.spec, dispatcher.unwrapped(view).spec
    ):
        mode.session.mode.commit_guards(plain)
    return view


@handles(Tensor.is_contiguous)
def _is_contiguous(mode: FunctionMode, func: Any, x: Any, memory_format: Any = torch.contiguous_format) -> Any:
    if type(x) is not SpecTensor:
        return func(x, memory_format=memory_format)
    mode.session.mode.commit_guards(x)
    return bool(is_contiguous(x.spec, memory_format))


@handles(Tensor.contiguous, replayable=True)
def _contiguous(mode: FunctionMode, func: Any, x: Any, memory_format: Any = torch.contiguous_format) -> Any:
    if type(x) is not SpecTensor or memory_format is torch.preserve_format:
        return func(x, memory_format=memory_format)
    # Where only some sizes make it contiguous, a copy is laid out as it would be.
    scope, guards = mode.session.scope, x.deferred_guards
    is_so = scope.facts.reduce(all_of([is_contiguous(x.spec, memory_format)]))
    if is_so is TRUE and not guards:
        return x
    is_settled = layout_guards.UNKNOWN_LAYOUT not in guards and not depends_on_values(is_so)
    # A copy has other strides on its dimensions of size 1, and those can sway the layout of a later result.
    if is_settled and (scope.has_exact_copies or (is_so is not TRUE and is_so is not FALSE and scope.is_hinted(is_so))):
        return x if _is_contiguous(mode, func, x, memory_format) else x.clone(memory_format=memory_format)
    copy: Any = x.clone(memory_format=memory_format)
    if (is_so is not FALSE or guards) and not scope.has_exact_copies:
        layout_guards.note_copy(copy, x, guards | {is_so.__invert__})
    return copy


@cache
def _let_data_change_device() -> None:
    """C++ lets `.data` go between the CPU and CUDA, but sees our GPU as the meta device."""
    op = find("aten::_has_compatible_shallow_copy_type")

    def kernel(keys: Any, x: Any, source: Any) -> Any:
        return type(x) is type(source) is SpecTensor or dispatcher.pass_on(op, keys, (x, source), {})

    dispatcher.intercept(op, kernel)


@handles(Tensor.data.__set__)
def _set_data(mode: FunctionMode, func: Any, x: Any, source: Any) -> None:
    _let_data_change_device()
    func(x, source)
    log, specs = mode.session.log, (x.spec, source.spec)
    log.run.add(Step(operator_for(aten.set_data.default), specs, {}, [x.record, source.record], None, log.where()))
    x.spec, x.memory, x.deferred_guards, x.record = source.spec, source.memory, source.deferred_guards, x.record.now()
    mode.session.holders.note_weight(x)


@handles(Tensor.apply_, Tensor.map_, Tensor.map2_)
def _apply_python(mode: FunctionMode, func: Any, x: Any, *args: Any) -> Any:
    """These write a Python function's results straight to memory."""
    require(device_of(x) is CPU, "{} takes only a CPU tensor", func.__name__, like=TypeError)
    return x.copy_(torch.empty_like(x))


@handles(Tensor.__deepcopy__)
def _deepcopy(mode: FunctionMode, func: Any, x: Any, memo: dict[int, Any]) -> Any:
    """It copies the whole storage, once for all the views of it."""
    require(x.is_leaf, "only a leaf of autograd's graph can be deep-copied, and weight_norm's weight is none")
    if type(x) is not SpecTensor or isinstance(x, torch.nn.Parameter) or x.spec.is_conj or x.spec.is_neg:
        copy = x.detach().clone()
    else:
        key: Any = id(x.memory), x.dtype
        if key not in memo:
            count = to_torch(x.memory.storage.nbytes // x.dtype.itemsize)  # no mode is on to answer for the storage
            memo[key] = x.detach().as_strided((count,), (1,), 0).clone(), x.memory
        copy = memo[key][0].data.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
    memo[id(x)] = copy.requires_grad_() if x.requires_grad else copy
    if isinstance(x, torch.nn.Parameter):
        compat.mark_as_parameter(copy)
        mode.session.holders.note_weight(copy)
    elif x.grad is not None:
        copy.grad = deepcopy(x.grad, memo)
    original = getattr(x, "original", None)
    own = {**vars(x if original is None else original), **vars(x)}
    vars(copy).update({name: deepcopy(value, memo) for name, value in own.items() if name not in FIELDS})
    return copy
