"""Each program is traced once with symbolic sizes, and held against eager at other sizes, 1 among them."""

import pytest
import torch

from meta_kernels import TensorSpec, trace
from meta_kernels.tensors.trees import leaves, map_tree
from symbolic import dims
from tests.harness import T
from tests.harness.calls import spec_of
from tests.harness.checks import difference
from tests.tracing.programs import PROGRAMS

pytestmark = pytest.mark.filterwarnings("ignore")

B, S = dims("B S")
GUARDED = {
    "size_numel": "torch.Size.numel is written in C, and takes plain ints",
    "size_in_a_string": "text that is not plainly a message may become a key",
    "affine_grid": "torch's Python takes the least of the sizes",
    "distributions": "torch's Python looks for batch dimensions of size 1",
    "scripted": "TorchScript's profiler records plain sizes",
    "cond_on_a_size": "the program branches",
    "hessian": "a reshape under a transform is a view only at some sizes",
    "per_sample_gradients": "vmap's rule for gelu's backward takes plain ints",
    "gru_under_autocast": "CPU autocast casts inside the loop over the sequence",
}
SIZES = {"B": 2, "S": 7}, {"B": 1, "S": 4}, {"B": 3, "S": 1}


@pytest.mark.parametrize("name", sorted(PROGRAMS))
def test_program(name):
    fn, hints = PROGRAMS[name], SIZES[0] if name in GUARDED else None
    report = trace(fn, T(B, S, 8), hints=hints)
    assert bool(report.guards) == (name in GUARDED), [f"{guard} from {guard.origin}" for guard in report.guards]
    for sizes in SIZES:
        with torch.random.fork_rng():
            want = map_tree(spec_of, fn(torch.rand(sizes["B"], sizes["S"], 8)))
        assert not difference(want, report.at(sizes), sizes), f"at {sizes}: eager {want}, but {report.at(sizes)}"
    on_cuda = trace(fn, T(B, S, 8, device="cuda"), hints=hints).at(SIZES[0])
    for cpu, cuda in zip(leaves(report.at(SIZES[0])), leaves(on_cuda), strict=True):
        if isinstance(cpu, TensorSpec):
            assert (cuda.shape, cuda.device.type != "meta") == (cpu.shape, True)


def test_a_tensor_subclass_keeps_its_class():
    assert trace(PROGRAMS["tensor_subclass"], T(B, S, 8)).outputs.cls.__name__ == "Tagged"
