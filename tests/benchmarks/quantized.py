"""torchao's quantized layers, unmodified, against eager at two sizes. It needs the extra `quantized`.

Usage: python -m tests.benchmarks.quantized
"""

import importlib.util

import torch
from torch import nn

from meta_kernels import TensorSpec
from symbolic import dims
from tests.device.subclassed import like_eager

CONFIGS = ("Int8WeightOnly", "Int8DynamicActivationInt8Weight", "Float8WeightOnly", "IntxWeightOnly")
SIZES = ({"B": 2, "S": 16}, {"B": 1, "S": 48})


def layers():
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 32)).bfloat16()


def programs():
    from torchao import quantization
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    for name in CONFIGS:
        quantization.quantize_(model := layers(), getattr(quantization, f"{name}Config")())
        yield name, lambda x, model=model: (model(x), model[0].weight)
    trained = convert_to_float8_training(layers(), config=Float8LinearConfig(emulate=True))
    yield "float8 training", lambda x: (y := trained(x), *torch.autograd.grad(y.sum(), trained[0].weight))


def main():
    if importlib.util.find_spec("torchao") is None:
        print('not run: it needs `pip install -e ".[quantized]"`')
        return
    for name, program in programs():
        report = like_eager(program, TensorSpec((*dims("B S"), 64), torch.bfloat16), sizes=SIZES)
        print(f"{name}: as in eager, {report.outputs}")


if __name__ == "__main__":
    main()
