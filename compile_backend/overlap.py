"""Dynamo reuses a graph for inputs that overlap in memory, so a plan's inputs are tested on each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels import TensorSpec
from meta_kernels.authoring import storage_span


class OverlapTest:
    """`are_written` has an entry for each input that is a tensor, by its position."""

    def __init__(self, are_written: dict[int, bool]) -> None:
        self._positions, self._are_written = list(are_written), list(are_written.values())
        self._is_needed = any(self._are_written)
        self._last: tuple[Any, list[int], list[int], bool] = (None, [], [], False)  # sizes, spans, starts, verdict

    def __call__(self, sizes: tuple[int, ...], inputs: Sequence[Any]) -> bool:
        """Whether a tensor that is written may share bytes with another."""
        if not self._is_needed:
            return False
        tensors = list(map(inputs.__getitem__, self._positions))
        try:
            starts = list(map(torch.Tensor.data_ptr, tensors))
        except RuntimeError:  # tensors without memory of their own, as under vmap
            return True
        last_sizes, spans, last_starts, verdict = self._last
        if sizes != last_sizes or starts != last_starts:
            spans = spans if sizes == last_sizes else list(map(_span, tensors))
            verdict = self._overlap(starts, spans)
            self._last = sizes, spans, starts, verdict
        return verdict

    def _overlap(self, starts: list[int], spans: list[int]) -> bool:
        end_of_any = end_of_written = 0
        for at in sorted(range(len(starts)), key=starts.__getitem__):
            start, is_written = starts[at], self._are_written[at]
            if start < (end_of_any if is_written else end_of_written) and spans[at]:
                return True
            end = start + spans[at]
            if end > end_of_any:
                end_of_any = end
            if is_written and end > end_of_written:
                end_of_written = end
        return False


def _span(x: torch.Tensor) -> int:
    if x.is_contiguous():
        return x.nbytes
    return int(storage_span(TensorSpec.from_tensor(x))) * x.itemsize
