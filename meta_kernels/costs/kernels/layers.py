"""Convolutions, normalisations, pooling and recurrent layers."""

from __future__ import annotations

from typing import Any

from meta_kernels.costs.kernels.calls import Call, model


@model("cudnn_batch_norm _batch_norm_with_update _batch_norm_no_update")
def cudnn_batch_norm(call: Call, a: Any) -> None:
    call.results(0, 1, 2)
    call.result_of_size(3, 0)  # cuDNN keeps a reserve only for kernels that are fused with an activation
