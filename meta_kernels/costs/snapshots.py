"""The allocator's segments, in the format of `torch.cuda.memory_snapshot`."""

from __future__ import annotations

from typing import Any

from meta_kernels.costs.allocations import Allocation
from meta_kernels.costs.counters import address_of
from meta_kernels.costs.meter import Meter


def frames_of(meter: Meter, allocation: Allocation | None) -> list[dict[str, Any]]:
    origin = meter.origin(allocation)
    return [{"filename": origin.file or "", "line": origin.line or 0, "name": origin.op or ""}] if allocation else []


def segments_of(meter: Meter) -> list[dict[str, Any]]:
    segments = []
    for device, card in meter.cards.items():
        owners = {each.handle.block: each for each in card.alive}
        for blocks in card.counters.segments():
            used, stream = [block for block in blocks if not block.is_free], blocks[0].pool.stream
            segments.append(
                {
                    "device": device.index,
                    "address": address_of(blocks[0]),
                    "total_size": sum(block.size for block in blocks),
                    **dict.fromkeys(("allocated_size", "active_size"), sum(block.size for block in used)),
                    "requested_size": sum(block.requested for block in used),
                    "stream": getattr(getattr(stream, "stream", stream), "cuda_stream", 0),
                    "segment_type": "small" if blocks[0].pool.is_small else "large",
                    "segment_pool_id": getattr(stream, "pool", (0, 0)),
                    "is_expandable": False,
                    "frames": [],
                    "blocks": [
                        {
                            "address": address_of(block),
                            "size": block.size,
                            "requested_size": block.requested,
                            "state": "inactive" if block.is_free else "active_allocated",
                            "frames": frames_of(meter, owners.get(block)),
                        }
                        for block in blocks
                    ],
                }
            )
    return segments
