"""Training steps of whole models on CUDA. Convolutional and recurrent nets need cuDNN, which a dry run lacks.

`python -m tests.device.cuda_families {gpu,dry-run}` records their results on a CUDA build of torch.
"""

import json
import sys
from pathlib import Path

import torch

from symbolic import evaluate
from tests.device.cuda_programs import described
from tests.models import FAMILIES
from tests.tracing.eager import training_step

RECORDED = Path(__file__).with_suffix(".json")
NAMES = ("llama", "gpt2", "mixtral", "bert", "t5")
SIZES = {"B": 2, "S": 7, "T": 3}


def mixed_precision_step(model):
    def step(inputs):
        with torch.autocast("cuda", torch.bfloat16):
            return training_step(model)(inputs)

    return step


def eager_result(name):
    family = FAMILIES[name]
    inputs = {
        key: torch.ones([evaluate(size, SIZES) for size in shape], dtype=dtype, device="cuda")
        for key, (shape, dtype) in family.inputs.items()
    }
    return "; ".join(described(mixed_precision_step(family.build().cuda())(inputs)))


if __name__ == "__main__":
    found = {"source": sys.argv[1], "torch": torch.__version__, "results": {name: eager_result(name) for name in NAMES}}
    RECORDED.write_text(json.dumps(found, indent=1) + "\n")
