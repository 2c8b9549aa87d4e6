"""One of two real processes on gloo. It runs each program for real, and writes what came out.

Usage: python -m tests.device.distributed.gloo_rank RANK FOLDER
"""

import os
import pickle
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from meta_kernels import TensorSpec, trace
from meta_kernels.rules.process_groups import COLLECTIVES
from meta_kernels.tensors.trees import leaves, tensors_in
from tests.device.distributed.calls import CALLS
from tests.device.distributed.programs import PROGRAMS
from tests.device.subclassed import outline

SIZES = {"B": 3, "S": 6}


class Exchanges(TorchDispatchMode):
    """Notes the kind of each collective, and the bytes of its largest operand or result."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented
        result = op(*args, **(kwargs or {}))
        if op.name() in COLLECTIVES:
            parts = [*args, *(result if type(result) is tuple else [result])]
            kind, nbytes = COLLECTIVES[op.name()].kind, max(sum(x.nbytes for x in tensors_in(p)) for p in parts)
            is_part = kind == "scatter" and dist.get_rank() != 0  # only the root has the whole
            self.seen.append((kind, 2 * nbytes if is_part else nbytes))
        return result


def works(call):
    try:
        call()
    except (RuntimeError, ValueError, TypeError, IndexError):
        return False
    return True


def main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    found = {}
    if rank == 0:  # had this reached the group, the two ranks would be out of step from here on
        found["traced on the real group"] = trace(PROGRAMS["collectives"](), TensorSpec((2, 3, 8))).outputs
    for name, build in PROGRAMS.items():
        program = build()
        with Exchanges() as exchanges:
            results = program(torch.ones(SIZES["B"], SIZES["S"], 8))
        found[name] = [outline(x) for x in leaves(results)], exchanges.seen
    found |= {name: works(call) for name, call in CALLS.items()}
    dist.barrier()
    dist.destroy_process_group()
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
