"""What happens between the steps of a run, and who holds a storage. Memory and FLOPs are worked out from these."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Mark(Enum):
    """Each comes with a value, and takes effect before the next step."""

    CONTEXT = auto()  # the running backward node or None, and the `Target`
    OPTIMIZER = auto()  # True as an optimizer's step begins, and False as it ends
    STREAM = auto()  # the current streams by device, the number of the next autograd node, and whether in backward
    RESIZE = auto()  # a storage and its new size in bytes
    BIAS = auto()  # the storage of the bias of a `linear` that begins
    BROADCAST_SUM = auto()  # autograd sums a gradient next, unless the broadcast sizes are 1
    FUSED = auto()  # True as steps begin that stand for one kernel, and so allocate nothing; False as they end
    EMPTY_CACHE = auto()
    RESET_PEAK = auto()  # the device
    RESET_TOTALS = auto()  # the device
    FRACTION = auto()  # a device, and the most bytes that its allocator may reserve


class BackwardNode(NamedTuple):
    number: float  # autograd counts nodes as the forward pass makes them; those of a replay lie between its counts
    name: str
    has_repeated_input: bool  # as in `x * x`

    @property
    def accumulates(self) -> bool:
        """It stores a leaf's gradient."""
        return self.name == "AccumulateGrad"

    @property
    def is_shape_only(self) -> bool:
        """It stands for the backward of an op that was answered whole."""
        return self.name == "_OpaqueBackward"


PARAMETERS, GRADIENTS, STATE, ACTIVATIONS, TEMPORARIES = KINDS = (
    "parameters",
    "gradients",
    "optimizer state",
    "activations",
    "temporaries",
)
CACHE = "cache"  # one more kind, where the command generates tokens


class Holder(NamedTuple):
    """Says that a storage is a parameter, a buffer, a gradient or an optimizer's state."""

    kind: str
    name: str | None  # of the parameter or buffer that it is, or that it belongs to
