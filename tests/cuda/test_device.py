"""Runs the recorded calls on this machine's GPU, and holds the rules against what it returns."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

import meta_kernels
from meta_kernels import Target
from meta_kernels.tensors.trees import leaves
from tests.cuda import tables
from tests.cuda.checks import each_table, fail_on_faults
from tests.cuda.eager import cuda_verdicts

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="this build of torch has no CUDA")


def fresh_process():
    """Eager is asked in forks, which cannot use CUDA if their parent has, as another test may have here."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,))


def find_gpus():
    return [Target.from_device(index) for index in range(torch.cuda.device_count())]


@pytest.fixture(scope="module")
def gpus():
    with fresh_process() as process:
        found = process.submit(find_gpus).result()
    if not found:
        pytest.skip("there is no GPU")
    return found


@pytest.fixture(scope="module")
def worker(gpus):
    with fresh_process() as process:
        yield process


def can_run(call, gpus):
    devices = [getattr(leaf, "device", leaf) for leaf in leaves((call.args, call.kwargs))]
    if any(isinstance(device, torch.device) and (device.index or 0) >= len(gpus) for device in devices):
        return False
    return call.op is not None


@each_table
def test_rules_give_the_answers_of_the_gpu(path, gpus, worker):
    calls = [call for call in tables.read(path)[0] if can_run(call, gpus)]
    found = worker.submit(cuda_verdicts, calls).result()
    assert found.count(None) <= len(calls) // 4, "eager crashed or failed on the values for too many of the calls"
    with meta_kernels.target(gpus[0]):
        fail_on_faults(calls, found)
