"""Patches for the places where torch's own Python reads values, needs a driver, or avoids a function mode."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from meta_kernels.compat import sites
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.features import Feature, switched_off
from meta_kernels.compat.patching import Change, Everywhere, Patch
from meta_kernels.core.checks import require
from meta_kernels.device.composites import interception
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active, on_device, refusing
from meta_kernels.program import contents
from meta_kernels.tensors.tensor import SpecTensor, revealed
from meta_kernels.tensors.trees import tensors_in
from symbolic import Undecided


def _changes() -> list[Change]:
    lazy = nn.parameter.UninitializedParameter, nn.parameter.UninitializedBuffer
    return [
        Patch(*sites.GROUP_TENSORS, on_device(_group_tensors)),
        Patch(nn.functional, "scaled_dot_product_attention", on_device(_with_plain_flags)),
        Everywhere([Patch(torch.utils, "swap_tensors", on_device(_swap_stand_ins))]),
        *[Patch(home, "set_rng_state", on_device(_set_rng_state)) for home in (torch, torch.random)],
        Patch(torch.inference_mode, "__enter__", on_device(_enter_inference)),
        Patch(torch, "set_anomaly_enabled", on_device(_set_anomaly)),
        *[Patch(kind, "__new__", lambda new: staticmethod(on_device(_lazy_tensor)(new.__func__))) for kind in lazy],
        Patch(nn.RNNBase, "get_expected_hidden_size", on_device(_state_size)),
        Patch(nn.RNNBase, "flatten_parameters", on_device(lambda *_: None)),  # a CUDA build would start cuDNN
        Patch(nn.LSTM, "get_expected_cell_size", on_device(_state_size)),
    ]


def _without_values(name: str, find: Callable[[], list[sites.Site]], replacement: Callable[..., Any]) -> Feature:
    """Without this patch torch reads values there, which is undecided, and no wrong answer."""

    def answer(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
        if _are_real(session, [*args, *kwargs.values()]):
            return original(*args, **kwargs)
        return replacement(session, original, *args, **kwargs)

    return Feature(name, lambda: [Patch(*site, on_device(answer)) for site in find()], refusals=switched_off)


def _are_real(session: Session, values: Any) -> bool:
    tensors = tensors_in(values)
    return bool(tensors) and all(map(session.host.keeps, tensors))


def _with_plain_flags(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
    """`is_causal=length > 1 and ...` is symbolic where it is false, and torch refuses that before any mode sees it."""

    def plain(value: Any) -> Any:
        return bool(value) if isinstance(value, torch.SymBool) else value

    return original(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})


def _group_tensors(session: Session, original: Any, lists: Any, with_indices: bool = False) -> Any:
    log, operand = session.log, session.operand
    stand_ins = [[x if type(x) is SpecTensor and x.owner is log else operand(x) for x in members] for members in lists]
    return {(revealed(device), dtype): group for (device, dtype), group in original(stand_ins, with_indices).items()}


def _has_torch_function(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """The attention layers take their fused path, as in eager. The encoder's own would make nested tensors."""

    def has_torch_function(operands: Any) -> bool:
        if (session := active()) is None:
            return original(operands)
        if (caller := sys._getframe(1).f_code) is nn.TransformerEncoder.forward.__code__ and _are_real(
            session, operands
        ):
            return False
        return caller not in sites.FUSED_LAYERS and original(operands)

    return has_torch_function


def _set_rng_state(session: Session, original: Any, new_state: torch.Tensor) -> None:
    is_on_gpu = type(new_state) is SpecTensor and new_state.is_cuda  # to ask a real one would bring it into the run
    require(not is_on_gpu, "RNG state must be a torch.ByteTensor, but it is on the GPU", like=TypeError)
    original(session.real(new_state))


def _swap_stand_ins(session: Session, original: Any, a: torch.Tensor, b: torch.Tensor) -> None:
    a, b = session.operand(a), session.operand(b)
    kinds = type(b), type(a)
    original(a, b)
    a.__class__, b.__class__ = kinds  # torch swaps what `__class__` shows


def _truncated_normal(session: Session, original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch draws again until the values are in range."""
    with torch.no_grad():
        return tensor.normal_()


def _compare_values(session: Session, original: Any, pair: Any, actual: Any, expected: Any) -> None:
    """Values that are not known are taken to be close."""
    if not session.log.run.is_concrete or not actual.numel():
        return
    if all(session.host.keeps(x) or contents.value_of(x) is not None for x in (actual, expected)):
        original(pair, session.real(actual), session.real(expected))
    else:
        session.estimates.note_read()


def _false_if_undecided(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
    """For a test of values that only finds a short cut to the same result."""
    try:
        with session.scope.without_choices():
            return bool(original(*args, **kwargs))
    except Undecided:
        return False


def _check_square(session: Session, original: Any, constraint: Any, matrix: torch.Tensor) -> Any:
    """The checks of symmetry branch on values, on their way to an assertion."""
    if session.log.run.is_concrete and contents.value_of(matrix) is not None:
        return original(constraint, matrix)
    return sites.check_square(constraint, matrix)


def _enter_inference(session: Session, original: Any, context: Any) -> Any:
    if context.mode:
        interception.enter_inference()
    return original(context)


def _set_anomaly(session: Session, original: Any, enabled: bool, check_nan: bool = True) -> None:
    if enabled and check_nan:
        session.note_doubt("anomaly detection does not look for NaN")
    original(enabled, check_nan and not enabled)


def _larger(missing: None) -> Callable[..., Any]:
    def larger(*numbers: Any) -> Any:
        pick: Any = torch.sym_max if torch.SymFloat in map(type, numbers) else builtins.max
        return pick(*numbers)

    return larger


def _lazy_tensor(session: Session, original: Any, cls: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    """These must be of their own class, so each is a real, empty tensor with a stand-in."""
    with compat.without_torch_function(), compat.without_dispatch_modes():
        tensor = original(cls, *args, device="meta" if str(device) == "meta" else None, **kwargs)
    tensor.data = torch.empty(0, dtype=tensor.dtype, device=device)
    return tensor


def _state_size(session: Session, original: Any, layer: Any, input: Any, batch_sizes: Any) -> Any:
    """torch would read the batch size from the values of `batch_sizes`."""
    if type(batch_sizes) is SpecTensor and contents.value_of(batch_sizes) is None:
        first = batch_sizes[0].item()
        input, batch_sizes = SimpleNamespace(size=lambda dim: first), None
    return original(layer, input, batch_sizes)


FEATURES = [
    Feature("torch's own Python", _changes),
    Feature(
        "The fused transformer layers",
        lambda: [Patch(torch.overrides, "has_torch_function", _has_torch_function)],
        sites.test_fused_layers,
        refusing(nn.MultiheadAttention, "forward"),
    ),
    Feature(
        "Adafactor at symbolic sizes",
        lambda: [Patch(*sites.adafactor_max(), _larger, adds=True)],
        refusals=switched_off,
    ),
    _without_values("assert_close", sites.compare_values, _compare_values),
    _without_values("trunc_normal_", lambda: [sites.TRUNCATED_NORMAL], _truncated_normal),
    _without_values("The detection of causal masks", lambda: [sites.DETECT_CAUSAL_MASK], _false_if_undecided),
    _without_values("The encoder's check of its mask", lambda: [sites.IS_LEFT_ALIGNED], lambda *_: False),
    _without_values("Orthogonal weights", lambda: [sites.IS_ORTHOGONAL], _false_if_undecided),
    _without_values("Distributions over matrices", sites.matrix_checks, _check_square),
]
