"""The private torch APIs for reading and building FakeTensors, and for a ShapeEnv."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch._subclasses import fake_impls
from torch._subclasses import fake_tensor as _fake
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental import sym_node as _sym_node
from torch.fx.experimental import symbolic_shapes as _shapes
from torch.fx.passes import shape_prop
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from meta_kernels.compat import cpp_fake
from meta_kernels.compat.features import expect_parameters
from meta_kernels.compat.ops import OpOverload as OpOverload
from meta_kernels.compat.patching import Rollback
from meta_kernels.compat.tensors import set_bits as set_bits
from meta_kernels.compat.tensors import without_dispatch_modes as without_dispatch_modes
from meta_kernels.compat.tensors import without_torch_function as without_torch_function

_C: Any = torch._C
_Key = _C.DispatchKey
_F = TypeVar("_F", bound=Callable[..., Any])

FakeTensor: Any = _fake.FakeTensor
FakeTensorMode: Any = _fake.FakeTensorMode
MODES: Any = (FakeTensorMode, cpp_fake.Mode) if cpp_fake.Mode else FakeTensorMode
SymNode: Any = _sym_node.SymNode
CONSTANT_LIMIT: int = _fake.CONSTANT_NUMEL_LIMIT
META = torch.device("meta")

dispatch_keys = _C._dispatch_keys
has_symbolic_sizes: Callable[[Any], bool] = operator.attrgetter("_has_symbolic_sizes_strides")
stated_expression: Callable[[Any], Any] = operator.attrgetter("_expr")  # before the env's replacements
current_mode = functools.partial(_C._get_dispatch_mode, _C._TorchDispatchModeKey.FAKE)
may_be_constant = FakeTensorMode.may_turn_const  # of either kind of mode, and a real tensor
has_function_mode = _C._is_torch_function_mode_enabled
is_inside_fake_kernel = _C._meta_in_tls_dispatch_include
_force_keys = _C._ForceDispatchKeyGuard
_ONLY_META = _C.DispatchKeySet(_Key.Meta)
_LOWEST_MODE_KEY = _Key.Fake if cpp_fake.Mode else _Key.Python
_ABOVE_KERNELS = _C._dispatch_keyset_full() - _C._dispatch_keyset_full_after(_LOWEST_MODE_KEY)
_make_subclass: Any = torch.Tensor._make_subclass
_make_wrapper: Any = torch.Tensor._make_wrapper_subclass
_as_strided = _C.TensorBase.as_strided
float_operands: WeakKeyDictionary[Any, set[Any]] = WeakKeyDictionary()  # by env, the symbols that some op has taken
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_blank_attributes: dict[torch.device, dict[str, Any]] = {}


class _Memory(torch.Tensor):
    """A meta tensor that is told its storage's size, which spares C++ symbolic arithmetic."""

    __torch_function__ = _C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise AssertionError(f"{op} reached a tensor that only lends its metadata")


def state_of(value: Any) -> Any:
    """What holds a fake tensor's `fake_mode`, `fake_device`, `constant` and memos. None for any other value."""
    kind = type(value)
    if kind is FakeTensor:
        return value
    mode = cpp_fake.mode_of(value) if kind is torch.Tensor or kind is torch.nn.Parameter else None
    return None if mode is None else cpp_fake.State(value, mode)


def new_tensor(
    mode: Any, device: torch.device, dtype: torch.dtype, shape: Any, stride: Any, offset: Any, nbytes: Any
) -> Any:
    with _force_keys(_ONLY_META, _ABOVE_KERNELS):
        memory = _make_wrapper(_Memory, shape, stride, offset, dtype=dtype, device=META, storage_size=nbytes)
        if type(mode) is cpp_fake.Mode:
            memory = _on_storage_of(memory, dtype, shape, stride, offset, mode)
        return _disguise(mode, memory, device)


def new_view(base: Any, dtype: torch.dtype, shape: Any, stride: Any, offset: Any) -> Any:
    """A tensor on the storage of `base`. The dispatcher, above the mode, makes it a view for autograd."""
    state = state_of(base)
    with _force_keys(_ONLY_META, _ABOVE_KERNELS):
        if state is base and dtype is base.dtype:
            memory = _as_strided(base, shape, stride, offset)
        else:
            memory = _on_storage_of(base, dtype, shape, stride, offset, state.fake_mode)
        return _disguise(state.fake_mode, memory, state.fake_device)


def _on_storage_of(base: Any, dtype: torch.dtype, shape: Any, stride: Any, offset: Any, mode: Any) -> Any:
    """A plain meta tensor."""
    memory = torch.empty(0, dtype=dtype, device=META)
    with _as_meta(mode):
        memory.set_(base.untyped_storage(), 0, (0,), (1,))
    return _as_strided(memory, shape, stride, offset)


def snapshot(mode: Any, tensor: Any, include_real: bool = False) -> Any:
    """The same metadata and storage, without a history or a constant."""
    if type(tensor) is not FakeTensor:
        return fake_impls.fast_detach(mode, tensor, include_real)
    with without_torch_function(), _force_keys(_ONLY_META, _ABOVE_KERNELS):
        twin = _disguise(mode, tensor, tensor.fake_device)
    if include_real:
        twin.real_tensor = tensor.real_tensor
    return twin


def restride(tensor: Any, shape: Any, stride: Any, offset: Any) -> None:
    """Changes metadata in place. The storage grows if it must."""
    with _force_keys(_ONLY_META, _ABOVE_KERNELS), _as_meta(state_of(tensor).fake_mode):
        tensor.set_(tensor.untyped_storage(), offset, shape, stride)


def set_constant(tensor: Any, value: torch.Tensor) -> None:
    if state_of(tensor).constant is value:
        return
    if type(tensor) is not FakeTensor:
        _C._set_fake_constant(tensor, None)  # it refuses to replace one
        _C._set_fake_constant(tensor, value)
    else:
        tensor.constant = value
        tensor.fake_mode.fake_tensor_converter.add_constant_storage_mapping(tensor)


def forget_constants(mode: Any, value: torch.Tensor) -> None:
    """Of every fake tensor whose constant shares the storage of `value`."""
    if type(mode) is cpp_fake.Mode:
        _C._invalidate_fake_constant_aliases(mode, value)
    else:
        mode.fake_tensor_converter.invalidate_constant_aliases(value)


def _disguise(mode: Any, memory: Any, device: torch.device) -> Any:
    """What FakeTensor's constructor does, which is run once for each device to learn the attributes."""
    if type(mode) is cpp_fake.Mode:
        return mode._make_fake_tensor(memory, device)
    blank = _blank_attributes.get(device)
    if blank is None or mode.allow_meta is False or _fake.FakeTensorConfig.debug:
        blank = {**vars(FakeTensor(mode, torch.empty(0, device=META), device)), "fake_mode": None}
        if not _fake.FakeTensorConfig.debug:
            _blank_attributes[device] = blank
    tensor = _make_subclass(FakeTensor, memory, False, dispatch_device=True, device_for_backend_keys=device)
    if mode._allow_unsafe_data_ptr_access:
        _C._set_warn_deprecated_on_mutable_data_ptr(tensor)
    else:
        _C._set_throw_on_mutable_data_ptr(tensor)
    tensor.__dict__.update(blank)
    tensor.fake_mode = mode
    if torch.compiler.is_exporting():
        tensor.__init__()  # export watches for tensors that leak
    return tensor


@contextlib.contextmanager
def _as_meta(mode: Any) -> Iterator[None]:
    """For kernels that ask a tensor's device, and guard on storage sizes that no answer depends on."""
    with mode.shape_env.suppress_guards() if mode.shape_env else contextlib.nullcontext():
        if type(mode) is cpp_fake.Mode:
            with _C._InKernelInvocation():
                yield
            return
        before, mode.in_kernel_invocation = mode.in_kernel_invocation, True
        try:
            yield
        finally:
            mode.in_kernel_invocation = before


def is_dense(keys: Any) -> bool:
    """Whether a tensor with these dispatch keys is an ordinary strided one."""
    unusual = ("Sparse", "Nested", "Quantized", "Mkldnn", "ZeroTensor", "Named", "Batched", "Functionalize", "Wrapper")
    return not any(word in str(keys) for word in unusual)


def accepts_real_inputs(mode: Any) -> bool:
    override = _fake.fake_tensor_tls.allow_non_fake_inputs_override
    return bool(mode.allow_non_fake_inputs if override is None else override)


def lone_fake_mode() -> Any:
    """The current FakeTensorMode, if nothing else would see or change the calls that a composite makes."""
    mode = current_mode()
    if (
        _C._len_torch_dispatch_stack() != (type(mode) is not cpp_fake.Mode)  # a C++ mode is not on the stack
        or _C._is_any_autocast_enabled()
        or _C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or _C._dispatch_tls_is_dispatch_key_included(_Key.Functionalize)
    ):
        return None
    return mode


def has_convolution_libraries() -> bool:
    """Export turns these two off while it traces, but its program runs with them."""
    return bool((_C._get_mkldnn_enabled() and _C._get_cudnn_enabled()) or torch.compiler.is_exporting())


def specialize_floats(rollback: Rollback) -> None:
    """It is for one thread, as Dynamo's settings are."""
    from torch._dynamo import config

    rollback.add(setattr, config, "specialize_float", config.specialize_float)
    config.specialize_float = True


def note_float_operands(values: Iterable[Any]) -> None:
    for value in values:
        if type(value) is torch.SymFloat and type(node := value.node) is SymNode and node.shape_env is not None:
            float_operands.setdefault(node.shape_env, set()).update(node._expr.free_symbols)


def number(env: Any, formula: Any, hint: int | None) -> torch.SymInt:
    return torch.SymInt(SymNode(formula, env, int, _sym_node._NO_HINT if hint is None else hint))


def record(env: Any, condition: Any, is_requirement: bool, is_hinted: bool) -> bool:
    """Adds a guard or a run-time assertion, unless the env can prove it. False if it can refute it."""
    node = SymNode(condition, env, bool, True if is_hinted else _sym_node._NO_HINT)
    return bool(node.expect_true("meta_kernels", 0) if is_requirement else node.guard_bool("meta_kernels", 0))


def proof(env: Any, condition: Any) -> bool | None:
    verdict = env._maybe_evaluate_static(condition)
    return None if verdict is None else bool(verdict)


def replacements_stamp(env: Any) -> tuple[int, int]:
    return env._replacements_version_counter, len(env.replacements)


def is_recording(env: Any) -> bool:
    return not env._suppress_guards_tls()


def is_audited(mode: Any) -> bool:
    """torch is checking its own steps against real tensors or Z3, and must take them itself."""
    env = mode.shape_env
    return bool(mode.propagate_real_tensors or (env is not None and env._translation_validation_enabled))


def new_unbacked_size(env: Any, high: int | None) -> Any:
    size = env.create_unbacked_symint()
    _shapes._constrain_range_for_size(size, max=high)
    return size


def new_unbacked_value(mode: Any, dtype: torch.dtype) -> Any:
    env = mode.shape_env
    if env is None or not (env.allow_scalar_outputs or mode.allow_scalar_outputs):
        raise _fake.DataDependentOutputException(torch.ops.aten._local_scalar_dense.default)
    if dtype.is_floating_point:
        return env.create_unbacked_symfloat()
    return env.create_unbacked_symbool() if dtype is torch.bool else env.create_unbacked_symint()


def new_backed_symbol(env: Any, name: str, hint: int, low: int, high: int | None) -> Any:
    """A symbol that is not taken to be above 1."""
    from torch._dynamo.source import ConstantSource
    from torch.utils._sympy.numbers import int_oo

    dynamic = _shapes.DimDynamic.DYNAMIC
    symbol = env.create_symbol(
        hint, ConstantSource(name), dynamic, positive=True if low > 1 else None, do_not_specialize_zero_one=True
    )
    env.constrain_symbol_range(symbol, low, int_oo if high is None else high)
    return symbol


def unseen_by_dynamo(function: _F) -> _F:
    """For code that C++ may call between two compiled graphs, where Dynamo would try to compile it."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def mode_of(value: Any) -> Any:
    return _fake.maybe_get_fake_mode(value) if isinstance(value, torch.Tensor) else None


def env_of(value: Any) -> Any:
    return getattr(mode_of(value) or getattr(value, "node", None), "shape_env", None)


def ambient_mode(inputs: Iterable[Any]) -> Any:
    """The mode that is active or compiling, or else a new one over the ShapeEnv of any symbolic input."""
    envs = [n.node.shape_env for n in inputs if isinstance(n, (torch.SymInt, torch.SymFloat, torch.SymBool))]
    return torch._guards.detect_fake_mode() or FakeTensorMode(shape_env=envs[0] if envs else _shapes.ShapeEnv())


@contextlib.contextmanager
def real_inputs_accepted() -> Iterator[None]:
    """Lets a submodule's real parameters meet fake inputs."""
    state = _fake.fake_tensor_tls
    before, state.allow_non_fake_inputs_override = state.allow_non_fake_inputs_override, True
    try:
        yield
    finally:
        state.allow_non_fake_inputs_override = before


def leave_pending(env: Any, symbols: list[Any], outputs: list[Any]) -> None:
    """Symbols that a subgraph made and returns must be bound once more, by the node that called it."""
    if symbols and not env._ignore_fresh_unbacked_symbols_tls():
        sizes = [n for x in outputs for n in (x.shape if isinstance(x, torch.Tensor) else [x])]
        returned = {n.node._expr for n in sizes if isinstance(n, (torch.SymInt, torch.SymFloat))}
        env.pending_fresh_unbacked_symbols += [symbol for symbol in symbols if symbol in returned]


def is_rebound(env: Any, node: Any, value: Any) -> bool:
    """Whether a subgraph has already tied the node's new symbols to its old ones."""
    sizes = [pytree.key_get(value, path) for path in (node.meta["unbacked_bindings"] or {}).values()]
    return all(isinstance(n, torch.SymInt) and n.node._expr in env.unbacked_renamings for n in sizes)


def tensor_metadata(tensor: Any, requires_grad: bool) -> Any:
    """What `node.meta["tensor_meta"]` holds. The memory format is that at the hints, and adds no guard."""
    if tensor.layout is not torch.strided or tensor.is_quantized:
        return shape_prop._extract_tensor_metadata(tensor)
    shape, stride = tensor.shape, tensor.stride()
    hints = tuple([n if type(n) is int else getattr(n.node, "hint", None) for n in (*shape, *stride)])
    if None in hints:
        with _as_meta(mode_of(tensor)):
            memory_format = shape_prop._extract_tensor_metadata(tensor).memory_format
    else:
        memory_format = _memory_format(hints)
    return shape_prop.TensorMetadata(shape, tensor.dtype, requires_grad, stride, memory_format, False, {})


@functools.lru_cache(1024)
def _memory_format(sizes: tuple[int, ...]) -> torch.memory_format | None:
    with without_dispatch_modes(), without_torch_function(), _force_keys(_ONLY_META, _ABOVE_KERNELS):
        model = torch.empty_strided(sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :], device=META)
    return shape_prop._extract_tensor_metadata(model).memory_format


def is_exporting(mode: Any) -> bool:
    """Also true of a later pass under the mode of an exported program."""
    return bool(torch.compiler.is_exporting() or mode.fake_tensor_converter.export)


@contextlib.contextmanager
def torchs_kernels(mode: Any) -> Iterator[None]:
    """For a call made from inside the mode's handler. torch logs a kernel's failure, which here is none."""
    keys = _C._dispatch_tls_local_exclude_set()
    was_disabled, _fake.log.disabled = _fake.log.disabled, True
    try:
        with _force_keys(_C._dispatch_tls_local_include_set(), keys.remove(_LOWEST_MODE_KEY)), mode:
            yield
    finally:
        _fake.log.disabled = was_disabled


def users_frame(theirs: Any) -> Any:
    """The frame that torch names in a guard or an error is never ours. For a rule's guard it is not torch's either."""

    def find(env: Any) -> Any:
        frame: Any = sys._getframe(1)
        skipped: tuple[str, ...] = (_OUR_FOLDER,)
        while frame.f_back and ((file := frame.f_code.co_filename).startswith(skipped) or file in plumbing()):
            if frame.f_code is record.__code__:
                skipped += (_TORCH_FOLDER,)
            frame = frame.f_back
        return frame

    plumbing = _shapes.uninteresting_files
    return find


def is_under_opcheck() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__", "").startswith("torch.testing._internal.optests") for frame, _ in frames)


def register_fake(op: Any, kernel: Callable[..., Any]) -> None:
    """For the caller's caller: an op defined in C++ may name the module that has to register it."""
    torch.library.register_fake(op, kernel, _stacklevel=3)


def refuse_dynamic_size(op: Any) -> Exception:
    """The error on which Dynamo breaks the graph."""
    return _fake.DynamicOutputShapeException(op)


def dispatch_uncached(mode: Any, *call: Any) -> Any:
    return mode._dispatch_impl(*call)


def remember_handler(op: Any, key: Any, handler: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `handler` the Python dispatcher's kernel for the op under that dispatch key."""
    op._dispatch_cache[key] = handler
    return handler


def forget_handlers() -> None:
    for op in torch._ops.get_cached_ops():
        op._dispatch_cache.clear()
    torch._ops.reset_cached_ops()


@contextlib.contextmanager
def apart_from_tracing() -> Iterator[None]:
    """For a self-test, which may start inside any mode."""
    with without_torch_function(), _disable_current_modes(), _C._DisablePythonDispatcher():
        yield


def self_test() -> bool:
    expect_parameters(FakeTensorMode.dispatch, "self func types args kwargs")
    expect_parameters(FakeTensorMode._dispatch_impl, "self func types args kwargs")
    expect_parameters(_shapes.ShapeEnv._get_user_frame, "self")
    expect_parameters(OpOverload._get_dispatch, "self key")
    expect_parameters(vars(proxy_tensor)["fast_detach"], "fake_mode x include_real")
    return builds_tensors(FakeTensorMode)


def builds_tensors(kind: Any) -> bool:
    """Makes tensors and conditions under a new mode of that class, and reads them back through torch."""
    env, cpu = _shapes.ShapeEnv(), torch.device("cpu")
    mode: Any = object.__new__(kind) if kind is FakeTensorMode else kind.__new__(kind)
    mode.__init__(shape_env=env)
    with apart_from_tracing():
        n = new_backed_symbol(env, "n", 3, 2, None)
        base = new_tensor(mode, cpu, torch.float32, [number(env, n, 3), 2], [2, 1], 0, number(env, 8 * n, 24))
        view = snapshot(mode, new_view(base, torch.int32, [2], [1], 2))
        state, is_recorded = state_of(view), record(env, n < 9, False, True)
        accepts_real_inputs(mode), is_audited(mode), replacements_stamp(env), lone_fake_mode()
        return (
            mode.is_our_fake(view)
            and (state.fake_mode, state.fake_device, view.dtype, view.storage_offset()) == (mode, cpu, torch.int32, 2)
            and state.constant is state.dispatch_keys is state.item_memo is state.nonzero_memo is None
            and view.untyped_storage() is base.untyped_storage()
            and is_dense(dispatch_keys(view))
            and stated_expression(base.shape[0].node) is n
            and (is_recorded, proof(env, n > 1), proof(env, n > 4)) == (True, True, None)
        )


# The attributes that `fake.enabled` replaces.
CACHED_DISPATCH = FakeTensorMode, "_cached_dispatch_impl"
GET_HANDLER = OpOverload, "_get_dispatch"
EVALUATE_STATICALLY = _shapes.ShapeEnv, "_maybe_evaluate_static"
USERS_FRAME = _shapes.ShapeEnv, "_get_user_frame"
