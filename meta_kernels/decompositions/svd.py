"""Singular values, and the derivatives of A = U diag(S) Vh.

A is m by n, and k = min(m, n). As in torch, the derivatives of U and Vh need distinct singular values, and
non-zero ones unless A is real and square. With full matrices only the first k singular vectors have derivatives,
since the others are an arbitrary basis of what is left.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.functional import pad

from meta_kernels.decompositions.plain import is_plain

_PHASE_TOLERANCE = 1e-2


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """`torch.linalg.svdvals`. It computes U and Vh only if a derivative may need them."""
    may_differentiate = (
        not is_plain(A)
        or (A.requires_grad and torch.is_grad_enabled())
        or forward_ad.unpack_dual(A).tangent is not None
    )
    S: Tensor = torch.ops.aten._linalg_svd.default(A, False, may_differentiate, driver=driver)[1]
    return S


def svd_jvp(dA: Tensor, U: Tensor, S: Tensor, Vh: Tensor, full_matrices: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The tangents (dU, dS, dVh) of `U, S, Vh = torch.linalg.svd(A, full_matrices)` along dA."""
    m, k, n = _factor_sizes("svd_jvp", U, S, Vh)
    _check_last_sizes("svd_jvp", "dA", dA, (m, n))
    context = f"svd_jvp with full_matrices={full_matrices}"
    _check_last_sizes(context, "U", U, (m, m if full_matrices else k))
    _check_last_sizes(context, "Vh", Vh, (n if full_matrices else k, n))
    U, Vh = U[..., :k], Vh[..., :k, :]
    by_row, by_column = S.unsqueeze(-1), S.unsqueeze(-2)

    dA_V = dA @ Vh.mH
    core = U.mH @ dA_V  # dA in the bases of the singular vectors
    diagonal = core.diagonal(0, -2, -1)
    turn_U = _over_gaps(core * by_column + by_row * core.mH, S)
    turn_V = _over_gaps(by_row * core + core.mH * by_column, S)
    if core.is_complex():  # only the difference of the two phases is determined, so each side takes half
        phase = torch.diag_embed(0.5j * diagonal.imag / S)
        turn_U, turn_V = turn_U + phase, turn_V - phase

    dU, dVh = U @ turn_U, turn_V.mH @ Vh
    if m > n:  # the longer side's vectors also move out of their span
        dU = dU + (dA_V - U @ core) / by_column
    elif n > m:
        dVh = dVh + (U.mH @ dA - core @ Vh) / by_row
    if full_matrices:
        dU, dVh = pad(dU, (0, m - k)), pad(dVh, (0, 0, 0, n - k))
    return dU, diagonal.real.clone(memory_format=torch.contiguous_format), dVh


def svd_backward(
    gU: Tensor | None, gS: Tensor | None, gVh: Tensor | None, U: Tensor, S: Tensor, Vh: Tensor
) -> Tensor | None:
    """The gradient of A from those of its factors, full or reduced. It is None if all three are."""
    m, k, n = _factor_sizes("svd_backward", U, S, Vh)
    for name, gradient, shape in (("gU", gU, U.shape[-2:]), ("gS", gS, (k,)), ("gVh", gVh, Vh.shape[-2:])):
        if gradient is not None:
            _check_last_sizes("svd_backward", name, gradient, tuple(shape))
    U, Vh = U[..., :k], Vh[..., :k, :]
    if gU is None and gVh is None:
        return None if gS is None else (U * gS.unsqueeze(-2)) @ Vh
    by_row, by_column = S.unsqueeze(-1), S.unsqueeze(-2)

    nothing = U.new_zeros((*S.shape, k))
    along_U = nothing if gU is None else U.mH @ gU[..., :k]
    along_V = nothing if gVh is None else Vh @ gVh[..., :k, :].mH
    core = _over_gaps((along_U - along_U.mH) * by_column + by_row * (along_V - along_V.mH), S)
    if gS is not None:
        core = core + torch.diag_embed(gS)
    if core.is_complex():
        phase_U, phase_V = along_U.diagonal(0, -2, -1).imag, along_V.diagonal(0, -2, -1).imag
        _check_phase(phase_U, phase_V)
        if gU is not None and gVh is not None:  # otherwise the check leaves both at zero
            core = core + torch.diag_embed(0.5j * (phase_U - phase_V) / S)

    if m > n and gU is not None:  # the part of the gradient outside the span of the singular vectors
        return (U @ core + (gU[..., :k] - U @ along_U) / by_column) @ Vh
    if n > m and gVh is not None:
        return U @ (core @ Vh + (gVh[..., :k, :] - along_V.mH @ Vh) / by_row)
    return U @ core @ Vh


def _over_gaps(x: Tensor, S: Tensor) -> Tensor:
    """x[i, j] / (S[j]**2 - S[i]**2), with a zero diagonal."""
    by_row, by_column = S.unsqueeze(-1), S.unsqueeze(-2)
    on_diagonal = torch.eye(S.shape[-1], dtype=torch.bool, device=S.device)
    gaps = torch.where(on_diagonal, 1, (by_column - by_row) * (by_column + by_row))
    return torch.where(on_diagonal, 0, x / gaps)


def _check_phase(phase_U: Tensor, phase_V: Tensor) -> None:
    """Turning a column of U and of V by one phase gives another SVD, so the loss's two slopes must cancel."""
    if is_plain(phase_U) and is_plain(phase_V) and not phase_U.is_meta:
        slope = (phase_U + phase_V).abs()
        if (slope > _PHASE_TOLERANCE * (0.5 + phase_V.abs())).any():
            raise RuntimeError(
                "svd_backward: the loss depends on the phase of the complex singular vectors, "
                "which is arbitrary, so it has no gradient"
            )


def _factor_sizes(function: str, U: Tensor, S: Tensor, Vh: Tensor) -> tuple[int, int, int]:
    if U.ndim < 2 or Vh.ndim < 2:
        raise RuntimeError(
            f"{function}: needs the singular vectors, but U has shape {list(U.shape)} and Vh has shape "
            f"{list(Vh.shape)}. compute_uv=False leaves them empty; compute the SVD with compute_uv=True"
        )
    m, n = U.shape[-2], Vh.shape[-1]
    k = n if m > n else m
    _check_last_sizes(function, "S", S, (k,))
    if (U.shape[-1], Vh.shape[-2]) != (k, k) and (U.shape[-1], Vh.shape[-2]) != (m, n):
        raise RuntimeError(f"{function}: U {list(U.shape)} and Vh {list(Vh.shape)} are not the factors of one SVD")
    return m, k, n


def _check_last_sizes(function: str, name: str, x: Tensor, sizes: tuple[int, ...]) -> None:
    if tuple(x.shape[-len(sizes) :]) != sizes:
        raise RuntimeError(f"{function}: the shape of {name} must end in {list(sizes)}, but is {list(x.shape)}")
