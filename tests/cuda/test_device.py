"""Runs the recorded calls on this machine's GPU, and holds the rules against what it returns."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from meta_kernels.core.target import DEFAULT
from meta_kernels.tensors.trees import leaves
from tests.cuda import tables
from tests.cuda.checks import each_table, fail_on_faults
from tests.cuda.eager import cuda_verdicts

# Their choice of kernel follows the architecture, and the rules model only the one that they assume.
BY_ARCHITECTURE = {"scaled_dot_product_attention", "_fused_sdp_choice", "_mixed_dtypes_linear", "_grouped_mm"}

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="this build of torch has no CUDA")


def fresh_process():
    """Eager is asked in forks, which cannot use CUDA if their parent has, as another test may have here."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,))


def find_capabilities():
    return [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]


@pytest.fixture(scope="module")
def capabilities():
    with fresh_process() as process:
        found = process.submit(find_capabilities).result()
    if not found or found[0] < DEFAULT.capability:
        pytest.skip(f"there is no GPU of compute capability {DEFAULT.capability} or later")
    return found


@pytest.fixture(scope="module")
def worker(capabilities):
    with fresh_process() as process:
        yield process


def can_run(call, capabilities):
    devices = [getattr(leaf, "device", leaf) for leaf in leaves((call.args, call.kwargs))]
    if any(isinstance(device, torch.device) and (device.index or 0) >= len(capabilities) for device in devices):
        return False
    return call.op is not None and (call.name not in BY_ARCHITECTURE or capabilities[0][0] == DEFAULT.capability[0])


@each_table
def test_rules_give_the_answers_of_the_gpu(path, capabilities, worker):
    calls = [call for call in tables.read(path)[0] if can_run(call, capabilities)]
    found = worker.submit(cuda_verdicts, calls).result()
    assert found.count(None) <= len(calls) // 4, "eager crashed or failed on the values for too many of the calls"
    fail_on_faults(calls, found)
