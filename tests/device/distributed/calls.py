"""Single collectives on a group of two, right and wrong. Both ranks make each call, and fail it before any exchange."""

import torch
import torch.distributed as dist
from torch import ones


def strided():
    return ones(4, 6)[:, ::2]


def on_root(tensors):
    return tensors if dist.get_rank() == 0 else None


def coalesced(call, *pairs):
    with dist._coalescing_manager():
        for pair in pairs:
            call(*pair)


def swap():
    peer = 1 - dist.get_rank()
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, ones(3), peer), dist.P2POp(dist.irecv, ones(3), peer)]):
        work.wait()


CALLS = {
    "all_reduce of a strided tensor": lambda: dist.all_reduce(strided()),
    "all_reduce of a scalar": lambda: dist.all_reduce(ones(())),
    "all_reduce of complex numbers": lambda: dist.all_reduce(ones(3, dtype=torch.cfloat)),
    "all_reduce, coalesced": lambda: coalesced(dist.all_reduce, [ones(3)], [ones(2, 2)]),
    "all_reduce of two dtypes": lambda: coalesced(dist.all_reduce, [ones(3)], [ones(3).double()]),
    "broadcast from no rank": lambda: dist.broadcast(ones(3), 2),
    "reduce": lambda: dist.reduce(ones(3), 1),
    "all_gather": lambda: dist.all_gather([ones(2, 3), ones(2, 3)], ones(2, 3)),
    "all_gather into too few": lambda: dist.all_gather([ones(3)], ones(3)),
    "all_gather into another shape": lambda: dist.all_gather([ones(6), ones(6)], ones(2, 3)),
    "all_gather into unequal parts": lambda: dist.all_gather([ones(3), ones(4)], ones(3 + dist.get_rank())),
    "gathered rows": lambda: dist.all_gather_into_tensor(ones(4, 3), ones(2, 3)),
    "gathered rows, stacked": lambda: dist.all_gather_into_tensor(ones(2, 2, 3), ones(2, 3)),
    "gathered rows, flat": lambda: dist.all_gather_into_tensor(ones(12), ones(2, 3)),
    "gathered scalars, stacked": lambda: dist.all_gather_into_tensor(ones(2), ones(())),
    "too few gathered rows": lambda: dist.all_gather_into_tensor(ones(3, 3), ones(2, 3)),
    "gathered rows of another dtype": lambda: dist.all_gather_into_tensor(ones(4).double(), ones(2)),
    "gathered rows, coalesced": lambda: coalesced(dist.all_gather_into_tensor, [ones(4), ones(2)], [ones(2), ones(1)]),
    "scattered rows": lambda: dist.reduce_scatter_tensor(ones(2, 3), ones(4, 3)),
    "scattered rows, stacked": lambda: dist.reduce_scatter_tensor(ones(2, 3), ones(2, 2, 3)),
    "scattered rows, flat": lambda: dist.reduce_scatter_tensor(ones(2, 3), ones(12)),
    "too many scattered rows": lambda: dist.reduce_scatter_tensor(ones(2, 3), ones(6, 3)),
    "reduce_scatter": lambda: dist.reduce_scatter(ones(3), [ones(3), ones(3)]),
    "reduce_scatter from too many": lambda: dist.reduce_scatter(ones(3), [ones(3)] * 3),
    "reduce_scatter of another shape": lambda: dist.reduce_scatter(ones(3), [ones(4), ones(4)]),
    "gather": lambda: dist.gather(ones(3), on_root([ones(3), ones(3)])),
    "scatter": lambda: dist.scatter(ones(3), on_root([ones(3), ones(3)]), src=0),
    "all_to_all": lambda: dist.all_to_all([ones(3), ones(3)], [ones(3), ones(3)]),
    "all_to_all from too few": lambda: dist.all_to_all([ones(3), ones(3)], [ones(3)]),
    "exchanged rows": lambda: dist.all_to_all_single(ones(4, 3), ones(4, 3), [2, 2], [2, 2]),
    "exchanged rows that do not add up": lambda: dist.all_to_all_single(ones(4), ones(4), [2, 3], [2, 2]),
    "exchanged rows for three": lambda: dist.all_to_all_single(ones(3), ones(3), [1, 1, 1], [1, 1, 1]),
    "exchanged rows that are strided": lambda: dist.all_to_all_single(ones(4, 3), strided()),
    "send and receive": swap,
    "send of a strided tensor": lambda: dist.send(strided(), 1 - dist.get_rank()),
}
