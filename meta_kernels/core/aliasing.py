"""What an op's results share with its arguments, and what it writes, where its schema does not say."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from meta_kernels.compat.ops import packet_name


class Aliasing(Enum):
    """Of the results that are not a written argument."""

    FRESH = auto()  # each has memory of its own
    VIEW = auto()  # each is a view of the first tensor
    RESHAPE = auto()  # a view of the first tensor where one exists, and else a copy
    CONVERSION = auto()  # the first tensor itself, or else new memory
    BY_DEFINITION = auto()  # only the composite's own steps tell


_UNDECLARED = {
    Aliasing.VIEW: "_foobar _unsafe_view _wrap_tensor_autograd lift unsafe_split unsafe_split_with_sizes wait_tensor",
    Aliasing.RESHAPE: "flatten reshape reshape_as",
    Aliasing.CONVERSION: "contiguous dropout to type_as",
    Aliasing.BY_DEFINITION: """
        _weight_norm alpha_dropout atleast_1d atleast_2d atleast_3d broadcast_tensors cartesian_prod combinations
        conj_physical cumulative_trapezoid diff einsum feature_alpha_dropout feature_dropout linalg_matrix_power
        linalg_multi_dot meshgrid sum_to_size to_dense unsafe_chunk
    """,
}
_BY_PACKET = {name: kind for kind, names in _UNDECLARED.items() for name in names.split()}
_TORCHS_OWN = ("aten", "_c10d_functional")

# These move their first tensor onto the storage of the second, or with None onto a new one.
REBINDS: dict[str, int | None] = {
    "aten.set_": None,
    "aten.set_.source_Storage": None,
    "aten.set_.source_Storage_storage_offset": None,
    "aten.set_.source_Tensor": 1,
    "aten.set_.source_Tensor_storage_offset": 1,
    "aten.set_data": 1,
    "aten.shallow_copy_data_": 1,
}
# These update `running_mean` and `running_var` while the named flag is true.
UPDATES_STATISTICS = {
    "aten.batch_norm": "training",
    "aten.cudnn_batch_norm": "training",
    "aten.instance_norm": "use_input_stats",
    "aten.native_batch_norm": "training",
    "aten._batch_norm_impl_index": "training",
}


def aliasing_of(op: Any, *, is_composite: bool, is_stated_view: bool) -> Aliasing:
    """`is_stated_view` is what the author of a custom op's rule says."""
    if op.namespace in _TORCHS_OWN and (listed := _BY_PACKET.get(packet_name(op))):
        is_variant = listed is not Aliasing.VIEW and not is_composite
        return Aliasing.FRESH if is_variant else listed
    if op.is_view or is_stated_view:
        return Aliasing.BY_DEFINITION if is_composite else Aliasing.VIEW
    return Aliasing.FRESH
