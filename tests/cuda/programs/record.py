"""Records the programs on CUDA.

Usage: python -m tests.cuda.programs.record GPU [SEED [SCALE [OUTPUT]]]     on that GPU, or under the dry run as it
"""

import gzip
import json
import os
import re
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from tests.cuda import releases
from tests.cuda.jobs import run_jobs
from tests.cuda.programs import edges, libraries, seeded  # noqa: F401

FOLDER = Path(__file__).parent / "recorded"
IS_DRY_RUN = "cuda-dry-run" in os.environ.get("LD_PRELOAD", "")
_NEEDS_A_GPU = re.compile(
    r"_int_mm|int_mm_row_major|sdpa_flash_(offset|row_stride)|risky_flash|"
    r"^(?!without_cudnn|under).*(lstm|gru|recur|linalg|cholesky|"
    r"cudnn(?!_off)|cublas|cufft|grid_sample_c|affine)"
)
_ARTEFACT = re.compile(
    r"dry run|libcuda|cuDNN filters|Conv_v7|vector::|allocate|"
    r"cuDNN (Front|graph|error|version)|CUDNN_|execution plans|cusolver|CUBLAS_",
    re.I,
)


def programs(seed, scale):
    return edges.PROBES | seeded.programs(seed, scale)


def described(result):
    """Tensors or specs, with the strides that address memory."""

    def one(x):
        if not hasattr(x, "shape"):
            return str(x)
        strides = x.stride() if callable(x.stride) else x.stride
        return f"{str(x.dtype)[6:]}{list(x.shape)}/{[s if n > 1 else 0 for n, s in zip(x.shape, strides, strict=True)]}"

    return "; ".join(map(one, tree_leaves(result)))


def observed(program):
    x = torch.empty(1, 1, 1, 8, device="cuda")
    torch._fused_sdp_choice(x, x, x)  # the first such call of a process resets the priorities, whoever set them
    try:
        text = described(program())
        torch.zeros(1, device="cuda").item()  # a launch whose error went unchecked shows at the next one
    except Exception as error:
        text = f"refused: {str(error).strip().splitlines()[0][:140]}"
    return text


def record(chosen, workers=1):
    chosen = {name: f for name, f in chosen.items() if not (IS_DRY_RUN and _NEEDS_A_GPU.search(name))}
    rows = zip(chosen, run_jobs(list(chosen.values()), observed, workers), strict=True)
    return {
        name: text
        for name, text in rows
        if text and "memory" not in text and not (IS_DRY_RUN and _ARTEFACT.search(text))
    }


def write(path, table):
    releases.write(Path(path), table["rows"], _rows, lambda rows: json.dumps(table | {"rows": rows}, indent=0), agree)


def read(path):
    """A real GPU's rows are left out where the dry runs of 2.13 and of the installed release differ."""
    table, rows = json.loads(gzip.decompress(path.read_bytes())), releases.read(path, _rows)
    if table["source"] == "gpu":
        like = FOLDER / "H100.dry-run.json.gz"
        base, now = releases.read(like, _rows, releases.BASE), releases.read(like, _rows)
        rows = {name: row for name, row in rows.items() if base.get(name) == now.get(name)}
    return table | {"rows": rows}


def agree(a, b):
    return a == b or (a.startswith("refused") and b.startswith("refused"))


def _rows(text):
    return json.loads(text)["rows"]


def main(gpu, seed="0", scale="1", output=None):
    torch.set_num_threads(1)
    source = "dry-run" if IS_DRY_RUN else "gpu"
    about = {"gpu": gpu, "source": source, "torch": torch.__version__, "seed": int(seed), "scale": int(scale)}
    rows = record(programs(int(seed), int(scale)))
    write(output or FOLDER / f"{gpu}.{source}.json.gz", about | {"rows": rows})
    print(about, len(rows), "programs")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
