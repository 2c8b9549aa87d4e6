import importlib

from meta_kernels.core.target import SINCE_2_16
from tests.harness import T, bf16, call, i32, matches_eager

importlib.import_module("torch.distributed.fsdp")  # defines some of the ops


def chunk_cat(tensors, out, **options):
    """Other sizes would resize `out`. A dry run replays only ATen's ops."""
    one = call("fsdp::chunk_cat_mixed_dtype", tensors, 0, 2, out=out, **options)
    return one.trusting().without("symbolic", "cuda")


def copy_out(*args):
    return call("fsdp::_all_gather_copy_out_", *args).without("cuda")


CALLS = [
    chunk_cat([T(3, 4, dtype=bf16), T(6)], T(2, 11)),
    chunk_cat([T(3, 4), T(6)], T(2, 11, dtype=i32)),
    copy_out([T(12), T(8)], T(20), [6, 4], [3, 1], 2),
    copy_out([T(12), T(8)], T(20), [6, 4], [4, 1], 2),
    call("fsdp::record_grad_output_stream", T(3), 0, 0, 1).without("cuda"),
]
if SINCE_2_16:
    CALLS += [chunk_cat([T(3, size), T(6)], T(2, 9), num_leading_dims=[1, 0]) for size in (4, 5)]
test_eager = matches_eager(CALLS)
