"""Holds the rules against the tables, which were recorded on torch 2.13."""

import torch

from meta_kernels.core import HALF
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.tensors.trees import leaves
from tests.cuda import tables
from tests.cuda.checks import each_table, fail_on_faults


def changed_in_2_14(call):
    name = call.name.removeprefix("aten::").partition(".")[0]
    dtypes = {x.dtype for x in call.tensors}
    has_complex = any(isinstance(argument, complex) for argument in leaves((call.args, call.kwargs)))
    if torch.bfloat16 in dtypes and (has_complex or any(dtype.is_complex for dtype in dtypes)):
        return True  # they may now promote to bcomplex32
    if name.startswith(("fft_", "_fft_", "stft")):
        return torch.bfloat16 in dtypes
    if name in ("angle", "polar"):
        return bool(dtypes & HALF)
    if name in ("scaled_dot_product_attention", "_fused_sdp_choice"):
        query, key, *_ = call.tensors
        is_masked_twice = len(call.tensors) == 4 and call.args[5:6] == (True,)
        return query.ndim == 3 or query.shape[1:2] != key.shape[1:2] or is_masked_twice
    if name.startswith("replication_pad"):
        padding = call.args[-1]
        return any(
            size + a + b == 0
            for size, a, b in zip(call.tensors[0].shape[::-1], padding[::2], padding[1::2], strict=False)
        )
    if name.startswith("fractional_max_pool") and "backward" not in name:
        return min(call.args[1], default=1) < 1
    if name in ("cummax", "cummin"):
        return 0 in call.tensors[0].shape
    if name == "arange":
        return any(isinstance(argument, float) for argument in call.args)
    return name in (
        "_efficient_attention_forward",
        "_scaled_dot_product_efficient_attention",
        "native_group_norm",
        "native_group_norm_backward",
    )


@each_table
def test_rules_give_the_recorded_answers(path):
    rows = zip(*tables.read(path), strict=True)
    rows = [(call, want) for call, want in rows if call.op is not None and not (SINCE_2_14 and changed_in_2_14(call))]
    fail_on_faults([call for call, _ in rows], [want for _, want in rows])
