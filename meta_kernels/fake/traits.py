"""Which ops the rules answer under a FakeTensorMode, and what their results share with their arguments."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import fake as compat
from meta_kernels.compat.ops import packet_name
from meta_kernels.core import registry
from meta_kernels.core.info import Aliasing
from meta_kernels.core.variants import functional_form
from meta_kernels.dispatch import Operator, operator_for

# They concern the ShapeEnv, a storage or autograd's state, or their result is no ordinary tensor.
_LEFT_TO_TORCH = (
    "aten._assert_scalar",
    "aten._backward.",
    "aten._efficientzerotensor",
    "aten._functional_",
    "aten._fw_primal",
    "aten._lazy_clone",
    "aten._make_dual",
    "aten._unpack_dual",
    "aten._version",
    "aten.data.",
    "aten.is_leaf",
    "aten.output_nr",
    "aten.requires_grad_",
    "aten.retain",
    "aten.set.",
    "aten.set_.",
    "aten.set_data",
    "aten.shallow_copy_data",
    "aten.sym_constrain_range",
    "aten.sym_is_contiguous",
)
# Composites that choose their steps by whether an argument requires grad.
_HEED_GRAD = ("attention", "embedding_bag", "matmul")
# With the pointwise ops, those for which torch asks only what eager requires, whether a size is 0 or 1, and how
# strides are ordered.
_GUARD_PLAINLY = """
    t transpose permute unsqueeze as_strided detach alias clone to _to_copy mm addmm bmm embedding sum mean cumsum
    _softmax convolution native_layer_norm _native_batch_norm_legit _native_batch_norm_legit_no_training empty_like
"""


class OpTraits:
    """How one overload is served."""

    def __init__(self, op: Any, operator: Operator) -> None:
        self.op, self.operator, self.name = op, operator, operator.name
        packet, tags, signature = packet_name(op), set(op.tags), operator.signature
        self.is_composite = operator.is_composite
        self.is_reshape = operator.aliasing is Aliasing.RESHAPE
        self.is_conversion = operator.aliasing is Aliasing.CONVERSION
        self.is_view, self.is_inplace_view = operator.is_view, operator.is_inplace_view
        # Only torch's definition knows what such a composite aliases, so the rule just vets the call.
        self.only_vets = self.is_composite and (operator.aliasing is Aliasing.BY_DEFINITION or self.is_inplace_view)
        self.is_lift = packet in ("lift_fresh", "lift_fresh_copy")
        self.is_item = packet in ("item", "_local_scalar_dense")
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        self.is_custom = op.namespace != "aten"
        self.may_make_sizes = self.is_custom or (torch.Tag.dynamic_output_shape in tags and not self.is_composite)
        self.is_foreach = packet.startswith("_foreach_")
        self.clones_storage = packet == "copy" or packet.endswith("_scatter")
        self.is_convolution = "conv" in packet.replace("convert", "")
        self.heeds_grad = self.is_composite and any(word in packet for word in _HEED_GRAD)
        self.guards_plainly = not self.is_custom and (torch.Tag.pointwise in tags or packet in _GUARD_PLAINLY.split())
        self.writes, self.has_outs = bool(signature.written), bool(signature.outs)
        # The form whose results are what a list of outs, which is not returned, must hold.
        self.functional = operator_for(functional_form(op)) if self._hides_outs() else None

    def _hides_outs(self) -> bool:
        signature = self.operator.signature
        return bool(signature.outs) and not signature.returns and functional_form(self.op) is not None


_traits: dict[int, tuple[Any, OpTraits | None]] = {}  # by id, as an overload hashes in Python
registry.on_change.append(_traits.clear)


def traits_of(op: Any) -> OpTraits | None:
    """None for an op that is torch's to answer."""
    found = _traits.get(id(op))
    if found is None:
        found = _traits[id(op)] = op, _survey(op)
    return found[1]


def _survey(op: Any) -> OpTraits | None:
    if not isinstance(op, compat.OpOverload):
        return None
    if op.namespace != "aten":  # only a rule of the user's: torch's other namespaces have conventions of their own
        rule = registry.RULES.get(op.name())
        if rule is None or not rule.is_users:
            return None
    elif str(op).startswith(_LEFT_TO_TORCH):
        return None
    operator = operator_for(op)
    return OpTraits(op, operator) if _has_own_answer(operator) and not operator.is_query else None


def _has_own_answer(operator: Operator) -> bool:
    """A rule answers, and not torch's composite, which FakeTensors can run for themselves."""
    if operator.rule or not operator.source.startswith("derived"):
        return operator.rule is not None
    return not operator.is_composite or _has_own_answer(operator_for(functional_form(operator.op)))
