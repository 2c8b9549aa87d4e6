"""Arithmetic on many scalars, run on the host with one call for all the like operations at one depth."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels import TensorSpec
from meta_kernels.compat import dynamo as compat

_COPY = compat.foreach("copy_")
COMPARISONS = ("gt", "lt", "ge", "le")
_SAME_IN_TORCH = "mul div pow neg abs sqrt rsqrt reciprocal exp log maximum minimum clamp_min clamp_max lerp ones_like"
OPS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in (*_SAME_IN_TORCH.split(), *COMPARISONS)},
    "add": torch.addcmul,
    "sub": lambda x, y, alpha: torch.addcmul(x, y, alpha, value=-1),
    "addcmul": lambda x, y, z, value: x + value * y * z,
    "addcdiv": lambda x, y, z, value: x + value * y / z,
    "where": lambda condition, x, y: torch.where(condition.bool(), x, y),
    "copy": lambda _, x: x,
    "item": lambda x: x,
}


class ScalarProgram:
    """Each value has a slot in one float64 vector, which starts with the 0-dim tensors that are read."""

    def __init__(self, specs: list[TensorSpec]) -> None:
        self._specs = specs
        self._depths = [0] * len(specs)
        self._slots: dict[tuple[Any, ...], int] = {}  # by op and operands
        self._constants: dict[int, float] = {}

    def constant(self, value: float) -> int:
        slot = self._slot((repr(value),), 0)
        self._constants[slot] = value
        return slot

    def apply(self, name: str, *operands: int) -> int:
        return self._slot((name, *operands), 1 + max([self._depths[slot] for slot in operands]))

    def compiled(self, written: dict[int, int], wanted: list[tuple[int, bool]]) -> Callable[..., list[float]]:
        """A function of the tensors. It writes a slot to each of `written`, and returns the `wanted` slots.

        Those marked are rounded to float32, as the GPU would have: a kernel refuses a number beyond that range.
        """
        batches = defaultdict(list)
        for (name, *operands), slot in self._slots.items():
            if operands:
                batches[self._depths[slot], name].append([slot, *operands])
        tables = [(OPS[name], _vector(rows).t().contiguous()) for (_, name), rows in sorted(batches.items())]
        steps = [(op, table[0], table[1:]) for op, table in tables]
        initial = _vector([self._constants.get(slot, 0) for slot in range(len(self._depths))], torch.float64)
        reads = [(places, _vector(places)) for places in self._grouped(range(len(self._specs)))]
        writes = [(places, _vector([written[at] for at in places])) for places in self._grouped(written)]
        results, is_narrow = _vector([slot for slot, _ in wanted]), _vector([x for _, x in wanted], torch.bool)

        def host_scalars(tensors: list[torch.Tensor]) -> list[float]:
            values = initial.clone()
            for places, slots in reads:
                values[slots] = torch.stack([tensors[at] for at in places]).cpu().double()
            for op, slots, operands in steps:
                values.index_copy_(0, slots, op(*values.take(operands).unbind()).double())
            for places, slots in writes:
                targets = [tensors[at] for at in places]
                _COPY(targets, values.take(slots).to(targets[0].dtype).to(targets[0].device).unbind())
            numbers = values.take(results)
            return torch.where(is_narrow, numbers.float(), numbers).tolist()

        return host_scalars

    def _slot(self, key: tuple[Any, ...], depth: int) -> int:
        if key not in self._slots:
            self._slots[key] = len(self._depths)
            self._depths.append(depth)
        return self._slots[key]

    def _grouped(self, places: Any) -> list[list[int]]:
        """Those of one device and dtype cross to the host together."""
        groups = defaultdict(list)
        for at in places:
            groups[self._specs[at].device, self._specs[at].dtype].append(at)
        return list(groups.values())


def _vector(values: list[Any], dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")
