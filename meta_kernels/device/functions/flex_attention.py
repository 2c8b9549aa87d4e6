"""`flex_attention`, as eager runs it: unfused, with `score_mod` and `mask_mod` mapped over every position.

Under `torch.compile` it is one kernel, so the same steps then allocate nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

from meta_kernels.compat import kernels as compat
from meta_kernels.core.checks import require
from meta_kernels.core.ordering import is_static, nesting
from meta_kernels.device.session import Session
from meta_kernels.program.marks import Mark
from meta_kernels.tensors.trees import tensors_in


def forward(
    session: Session,
    query: Any,
    key: Any,
    value: Any,
    score_mod: Callable[..., Any],
    block_mask: Sequence[Any],
    scale: Any,
    kernel_options: Any,
    score_mod_other_buffers: Sequence[Any] = (),
    mask_mod_other_buffers: Sequence[Any] = (),
) -> tuple[Any, ...]:
    """The attention, and each row's log-sum-exp and greatest score."""
    kind = query.device.type
    if torch.is_autocast_enabled(kind):
        low = torch.get_autocast_dtype(kind)
        query, key, value = [x if x.dtype is torch.float64 else x.to(low) for x in (query, key, value)]
    rest = (block_mask, scale, kernel_options, score_mod_other_buffers, mask_mod_other_buffers)
    captures, is_fused = _Captures(), query.is_cuda and compat.is_under_inductor()
    with torch.no_grad(), torch.autocast(kind, enabled=False):
        with _as_one_kernel(session, is_fused):
            out, *statistics = compat.unfused_attention(
                query.detach(), key.detach(), value.detach(), captures.watching(score_mod), *rest
            )
        statistics = [x.clone() for x in statistics] if is_fused else statistics
        out = _empty_in_order_of(session, query, out.shape).copy_(out)
    inputs = [query, key, value, *{id(x): x for x in map(session.to_spec_tensor, captures.found)}.values()]
    if not torch.is_grad_enabled() or not any(x.requires_grad for x in inputs):
        return out, *statistics
    require(block_mask[compat.Q_INDICES] is not None, "backward needs a block mask made with compute_q_blocks=True")

    def gradients(query: Any, key: Any, value: Any, grad_out: Any) -> tuple[Any, ...]:
        with session.mode.function_mode:
            return _gradients(session, query, key, value, grad_out, (score_mod, *rest), is_fused)

    return _Attention.apply(gradients, [out, *statistics], *inputs)  # type: ignore[no-any-return, no-untyped-call]


def backward(
    session: Session,
    query: Any,
    key: Any,
    value: Any,
    out: Any,
    logsumexp: Any,
    grad_out: Any,
    grad_logsumexp: Any,
    fw_graph: Callable[..., Any],
    joint_graph: Any,
    block_mask: Sequence[Any],
    scale: Any,
    kernel_options: Any,
    score_mod_other_buffers: Sequence[Any] = (),
    mask_mod_other_buffers: Sequence[Any] = (),
) -> tuple[Any, ...]:
    """The node of a backward graph. `joint_graph` says which of the captured tensors get a gradient."""
    rest = (fw_graph, block_mask, scale, kernel_options, score_mod_other_buffers, mask_mod_other_buffers)
    grads = _gradients(session, query, key, value, torch.zeros_like(out) if grad_out is None else grad_out, rest)
    wanted = joint_graph.graph.output_node().args[0][5:]  # after those of the score and its four indices
    pairs = zip(score_mod_other_buffers, wanted, strict=True)
    return *grads, tuple(None if grad is None else x.new_empty(x.shape) for x, grad in pairs)


class _Attention(torch.autograd.Function):
    """Like eager's, it keeps no scores for backward."""

    @staticmethod
    def forward(ctx: Any, gradients: Callable[..., Any], results: list[Any], *inputs: Any) -> Any:
        ctx.gradients = gradients
        ctx.save_for_backward(*results, *inputs)
        ctx.mark_non_differentiable(results[2])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Any, *others: Any) -> Any:
        out, _, _, query, key, value, *captured = ctx.saved_tensors
        grads = ctx.gradients(query, key, value, torch.zeros_like(out) if grad_out is None else grad_out)
        return None, None, *grads, *[x.new_empty(x.shape) for x in captured]


def _gradients(
    session: Session, query: Any, key: Any, value: Any, grad_out: Any, rest: Sequence[Any], is_fused: bool = False
) -> tuple[Any, ...]:
    """Of the query, key and value. The ops are here for their sizes and costs, not for their values."""
    is_uniform = query.dtype is key.dtype is value.dtype
    require(is_uniform, "backward needs a query, key and value of one dtype", like=ValueError)
    (batch, heads), (shared_batch, shared_heads) = query.shape[:2], key.shape[:2]
    grads = [_empty_in_order_of(session, x, (batch, *x.shape[1:])) for x in (query, key, value)]
    with torch.autocast(query.device.type, enabled=False), _as_one_kernel(session, is_fused):
        key, value = [x.expand(batch, -1, -1, -1).repeat_interleave(heads // shared_heads, 1) for x in (key, value)]
        weights = compat.modified_scores(query, key, value, *rest).exp()
        grad_value = weights.to(query.dtype).mT @ grad_out
        grad_scores = (weights * (grad_out.to(weights.dtype) @ value.to(weights.dtype).mT)).to(query.dtype)
        grads[0].copy_(grad_scores @ key)
        for grad, of_each_head in zip(grads[1:], (grad_scores.mT @ query, grad_value), strict=True):
            grad.copy_(of_each_head.unflatten(1, (shared_heads, -1)).sum(2))
    if batch != shared_batch:
        grads[1:] = [grad.sum(0, keepdim=True) for grad in grads[1:]]
    return tuple(grads)


@contextmanager
def _as_one_kernel(session: Session, is_fused: bool) -> Iterator[None]:
    session.log.run.mark(Mark.FUSED, is_fused)
    try:
        yield
    finally:
        if is_fused:
            session.skip_following()
        session.log.run.mark(Mark.FUSED, False)


def _empty_in_order_of(session: Session, x: Any, shape: Sequence[Any]) -> Any:
    """Dense, with its dimensions nested as those of `x` are, but with rows that are contiguous."""
    session.mode.commit_guards(x)
    spec, strides = x.spec, x.stride()
    order = None if is_static(spec.shape, spec.stride) else nesting(spec)
    if order is None or len(order) != x.dim():
        order = tuple(sorted(range(x.dim()), key=strides.__getitem__, reverse=True))
    inner = order[order.index(3) + 1 :]
    if any(shape[dim] != 1 for dim in inner):
        order = (*[dim for dim in order if dim != 3], 3)
    return torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)


class _Captures(TorchFunctionMode):
    """Finds the tensors that need a gradient among those that `score_mod` reads, such as a learned bias."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[torch.Tensor] = []
        self._made: list[torch.Tensor] = []

    def watching(self, score_mod: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any) -> Any:
            with self:
                return score_mod(*args)

        return watched

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (results := tensors_in(result)) and func not in (torch.detach, torch.Tensor.detach):
            operands = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
            self.found += [x for x in operands if not any(x is made for made in self._made)]
            self._made += [x for x in results if x.requires_grad]  # A view does, even without grad mode.
        return result
