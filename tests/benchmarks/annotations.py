"""How long `meta-kernels check` takes on 200 annotated functions, after the imports.

python -m tests.benchmarks.annotations
"""

import sys
import tempfile
import time
from pathlib import Path

import torch

from meta_kernels import TensorSpec
from meta_kernels.cli.main import main
from meta_kernels.testing import verify
from symbolic import Dim

COPIES = 20
HEADER = (
    "import torch\nimport torch.nn.functional as F\nfrom jaxtyping import Bool, Float, Int\nfrom torch import Tensor\n"
)
# Each copy has axes of its own, so that none is answered from what an earlier one left in a cache.
FUNCTIONS = """
def pool_K(x: Float[Tensor, "bK s d"], mask: Bool[Tensor, "bK s"]) -> Float[Tensor, "bK d"]:
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
def attend_K(q: Float[Tensor, "bK h s d"], k: Float[Tensor, "bK h t d"]) -> Float[Tensor, "bK h s d"]:
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ k
def merge_K(x: Float[Tensor, "bK h s d"]) -> Float[Tensor, "bK s h*d"]:
    return x.transpose(1, 2).reshape(x.shape[0], x.shape[2], -1)
def normalise_K(x: Float[Tensor, "*bK d"], gain: Float[Tensor, "d"]) -> Float[Tensor, "*bK d"]:
    return x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt() * gain
def rotate_K(x: Float[Tensor, "bK s d 2"]) -> Float[Tensor, "bK s 2*d"]:
    first, second = x.unbind(-1)
    return torch.cat([-second, first], -1)
def loss_K(logits: Float[Tensor, "bK s v"], labels: Int[Tensor, "bK s"]) -> Float[Tensor, ""]:
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())
def project_K(
    x: Float[Tensor, "bK i"], w: Float[Tensor, "o i"], bias: Float[Tensor, "o"] | None = None
) -> Float[Tensor, "bK o"]:
    return F.gelu(F.linear(x, w, bias))
def moments_K(x: Float[Tensor, "bK c h w"]) -> tuple[Float[Tensor, "c"], Float[Tensor, "c"]]:
    return x.mean((0, 2, 3)), x.square().mean((0, 2, 3))
def residual_K(x: Float[Tensor, "bK d"], w: Float[Tensor, "d d"]) -> Float[Tensor, "bK d"]:
    return x + project_K(x, w)
def last_K(x: Float[Tensor, "bK s d"]) -> Float[Tensor, "bK d"]:
    return x[:, -1:].squeeze()
"""


def run():
    import jaxtyping  # noqa: F401

    torch.set_num_threads(1)
    str(verify(lambda x: x.view(-1, 7), TensorSpec((Dim("n"),))))  # it imports z3
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "annotated.py")
        file.write_text(HEADER + "".join(FUNCTIONS.replace("K", str(copy)) for copy in range(COPIES)))
        start, cpu_start = time.perf_counter(), time.process_time()
        main(["check", str(file)])
    print(f"{time.perf_counter() - start:.1f} s, {time.process_time() - cpu_start:.1f} s of CPU time")


if __name__ == "__main__":
    sys.exit(run())
