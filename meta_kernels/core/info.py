"""All that is known of an op beside its rule. Its family's module under `rules/` states it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Literal, TypeVar

from meta_kernels.core import registry
from meta_kernels.core.operands import Arguments, Use
from symbolic import Size

_F = TypeVar("_F", bound=Callable[..., Any])


class Aliasing(Enum):
    """What the results that are not a written argument share with the arguments."""

    FRESH = auto()  # each has memory of its own
    VIEW = auto()  # each is a view of the first tensor
    EACH = auto()  # each is a view of the tensor at its own place
    RESHAPE = auto()  # a view of the first tensor where one exists, and else a copy
    CONVERSION = auto()  # the first tensor itself, or else new memory
    BY_DEFINITION = auto()  # only the composite's own steps tell


@dataclass(frozen=True)
class OpInfo:
    # What CUDA's kernel refuses of a sound call. The op's derived forms follow, and an empty operand launches nothing.
    limits: tuple[Callable[..., None], ...] = ()  # each gets the result, and then the arguments as the rule does
    max_rank: int | None = None  # of the first tensor
    is_nondeterministic: bool | Callable[..., Any] = False  # or a test of the arguments

    # What it costs on CUDA. `scratch` and `flops` get the arguments as attributes of one object.
    scratch: Callable[[Any, Any], None] | None = None  # given a `KernelCall` first, it allocates what the kernel does
    flops: Callable[[Any, Any], Size] | None = None  # the first result follows the arguments
    definition: Callable[..., Any] | None = None  # for a kernel that only calls other ops, the same calls on tensors
    waits: bool = False  # the CPU reads a status, or checks an operand

    # What it does with values.
    uses: Callable[[Arguments], Iterable[Use]] | None = None  # the values that it accepts of its integer operands
    reads_shapes_only: bool = False
    overwrites: bool = False  # it sets all of `self`, and reads none of it
    # Why its floats are computed from typical values, and not made up afresh: it makes what a distribution checks, or
    # scores for a search; it may rule scores out, by a mask, on the diagonal, or as in `scores[i] = 0`; or, as a bound,
    # it keeps what was ruled out before.
    sampled: Literal["always", "distribution", "scores", "mask", "diagonal", "assignment", "bound"] | None = None

    # What it does with memory, where its schema does not say.
    aliasing: Aliasing | None = None
    rebinds: Literal["to source", "to new"] | None = None  # the storage that the first tensor moves to
    statistics_flag: str | None = None  # while this argument is true, it updates `running_mean` and `running_var`
    # What it writes may be what it reads: element for element, as in a pointwise op; only as `self`; or not at all.
    overlap: Literal["elementwise", "update", "gather"] | None = None
    # Its results are laid out one way whatever its operands' strides; or it may fail, or differ, on other strides.
    strides: Literal["ignored", "read"] | None = None

    # Under CUDA's autocast. "recurrent" is float16 for cuDNN, whatever the dtype asked for.
    autocast: Literal["lower", "recurrent", "float32", "float32 result", "widest", "refused"] | None = None


STATED: dict[str, dict[str, Any]] = {}  # the fields, by name as `rule` takes it


def describe(*ops: Any, **fields: Any) -> None:
    """States fields of `OpInfo`. Ops are as for `rule`; "add.*" is every overload of `add` and of `add_`."""
    OpInfo(**fields)
    for name in registry.op_names(ops):
        stated = STATED.setdefault(name, {})
        if twice := (stated.keys() & fields.keys()) - {"limits"}:
            raise ValueError(f"{name} already has its {twice.pop()}")
        stated |= fields | {"limits": (*stated.get("limits", ()), *fields.get("limits", ()))}
    for notify in registry.on_change:
        notify()


def info_of(name: str) -> OpInfo:
    """For a name such as "aten::add_.Tensor". The most particular statement of each field holds, and every limit."""
    packet, info = name.partition(".")[0], OpInfo()
    for key in dict.fromkeys((f"{packet.removesuffix('_')}.*", f"{packet}.*", name)):
        if stated := STATED.get(key):
            info = replace(info, **stated | {"limits": info.limits + stated["limits"]})
    return info


def _decorator(field: str) -> Callable[..., Callable[[_F], _F]]:
    def for_ops(*ops: Any) -> Callable[[_F], _F]:
        def state(function: _F) -> _F:
            describe(*ops, **{field: (function,) if field == "limits" else function})
            return function

        return state

    return for_ops


limits = _decorator("limits")
scratch = _decorator("scratch")
flops = _decorator("flops")
definition = _decorator("definition")
uses = _decorator("uses")
