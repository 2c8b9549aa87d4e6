"""CUDA autocast. torch's own casts only tensors that are really on a GPU."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.ops import schema_of
from meta_kernels.core.checks import fail
from meta_kernels.core.target import ambient_target
from meta_kernels.device.composites.cast_cache import cast_arguments
from meta_kernels.tensors.tensor import device_of
from meta_kernels.tensors.trees import leaves

_LISTS = {
    "lower": """
        _convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d.input
        conv_transpose3d.input convolution cudnn_convolution cudnn_convolution_transpose prelu addmm addmv addr
        matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul linalg_multi_dot
        _thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
        _scaled_dot_product_flash_attention scaled_dot_product_attention
    """,
    # cuDNN's are cast to float16 whatever the dtype asked for.
    "recurrent": """
        lstm.input lstm.data gru.input gru.data rnn_tanh.input rnn_tanh.data rnn_relu.input rnn_relu.data _cudnn_rnn
    """,
    "float32": """
        acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Scalar
        pow.Tensor_Tensor pow.Scalar softplus layer_norm native_layer_norm rms_norm group_norm frobenius_norm.dim
        nuclear_norm nuclear_norm.dim cosine_similarity poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d
        hinge_embedding_loss kl_div l1_loss smooth_l1_loss huber_loss mse_loss margin_ranking_loss
        multilabel_margin_loss soft_margin_loss triplet_margin_loss multi_margin_loss
        binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest1d upsample_nearest2d
        upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
        upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d
        _upsample_bicubic2d_aa norm.Scalar norm.ScalarOpt_dim linalg_matrix_sqrth
    """,
    "float32 result": """
        prod prod.dim_int softmax.int log_softmax.int cumprod cumsum linalg_vector_norm linalg_matrix_norm
        linalg_matrix_norm.str_ord sum sum.dim_IntList
    """,
    "widest": "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add",
    "refused": "binary_cross_entropy",
}
POLICIES = {f"aten::{name}": policy for policy, names in _LISTS.items() for name in names.split()}
# A function transform hides ops from the dispatch key that casts them, so there Python's names must do.
_BY_FUNCTION = {name[6:].partition(".")[0]: policy for name, policy in POLICIES.items()}
_BY_FUNCTION |= {"cross_entropy_loss": "float32"}


def call_function(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`NotImplemented` if it is not one that autocast casts."""
    policy = _BY_FUNCTION.get(getattr(func, "__name__", "").removeprefix("__").removesuffix("__"))
    if policy is None or not applies(args):
        return NotImplemented
    if policy == "float32 result":
        if any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values())):
            return NotImplemented
        policy = "float32"
    return call(func, policy, args, kwargs)


def applies(args: Any) -> bool:
    return any(isinstance(x, torch.Tensor) and device_of(x).type == "cuda" for x in leaves(args))


def call(op: Any, policy: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if policy == "refused":
        fail("binary_cross_entropy is unsafe under CUDA autocast; use binary_cross_entropy_with_logits")
    if policy == "float32 result":
        names = [argument.name for argument in schema_of(op).arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        if _is_eligible(args[0]) and given.get("dtype") is None:
            args, kwargs = args[: names.index("dtype")], kwargs | {"dtype": torch.float32}
    else:
        dtype = _cast_dtype(policy, args)
        args, kwargs = cast_arguments(args, kwargs, dtype, _is_eligible)
    with dispatcher.without_cuda_autocast():
        return op(*args, **kwargs)


def _cast_dtype(policy: str, args: Any) -> torch.dtype:
    if policy == "float32":
        return torch.float32
    if policy == "recurrent" and ambient_target().switches.cudnn:
        return torch.float16
    lower: torch.dtype = torch.get_autocast_dtype("cuda")
    for x in filter(_is_eligible, leaves(args)) if policy == "widest" else ():
        if x.dtype is torch.float32:  # eager goes from the left, and looks no further
            return torch.float32  # type: ignore[no-any-return]
        if x.dtype is not lower:
            fail("autocast to {} cannot promote {}", lower, x.dtype)
    return lower


def _is_eligible(x: Any) -> bool:
    is_cuda = isinstance(x, torch.Tensor) and device_of(x).type == "cuda"
    return is_cuda and x.dtype.is_floating_point and x.dtype is not torch.float64
