"""Training steps of deep, narrow models against FakeTensorMode: under `trace` with their memory, and under `run`.

Each round has a new model and new sizes. Building it is not timed.
"""

import re
import statistics
import subprocess
import sys
from functools import partial

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from meta_kernels import TensorSpec, trace
from tests.benchmarks._peers import Ratios, cpu_seconds, medians, on_each_peer
from tests.benchmarks.speed import DEEP, ROUNDS, example
from tests.models import DECODER, TEXT, FirstOutput, from_config

MODELS = {
    "Llama": from_config("Llama", **DECODER | DEEP | {"num_hidden_layers": 32}),
    "BERT": from_config("Bert", **TEXT | DEEP | {"num_hidden_layers": 24}),
    "ResNet": from_config("ResNet", embedding_size=8, hidden_sizes=[16, 32, 64, 128], depths=[3, 4, 23, 3]),
}


def stepper(model):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    def steps(x):
        for _ in range(2):
            with torch.autocast(x.device.type, torch.bfloat16):
                loss = model(x).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return steps


def traced(build, x):
    steps = stepper(FirstOutput(build().train()))
    return cpu_seconds(lambda: trace(steps, TensorSpec.from_tensor(x)).memory().at({}))


def faked(build, x, *, is_later):
    with FakeTensorMode() as mode:
        steps, fake = stepper(FirstOutput(build().train())), mode.from_tensor(x)
        if is_later:
            steps(fake)
        return cpu_seconds(steps, fake)


def script():
    """What `run` is given. It prints the time of two later steps of each model."""
    for name, build in MODELS.items():
        steps, x = stepper(FirstOutput(build().train()).cuda()), example(name, 0)[0].cuda()
        times = [cpu_seconds(steps, x) for _ in range(ROUNDS + 2)]
        print("seconds", statistics.median(times[2:]))


def under_run():
    command = [sys.executable, "-m", "meta_kernels", "run", "--gpu", "H100", "-m", __spec__.name, "script"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return map(float, re.findall(r"seconds (\S+)", printed))


def main():
    torch.set_num_threads(1)
    torch.ones(1, requires_grad=True).sum().backward()  # a CUDA build starts its engine, which FakeTensor cannot
    ratios = Ratios()
    for (name, build), ran in zip(MODELS.items(), under_run(), strict=True):
        first, later = [], []
        for turn in range(ROUNDS + 1):
            x = example(name, turn)[0]
            first.append([traced(build, x), *on_each_peer(partial(faked, build, x, is_later=False))])
            later.append([*on_each_peer(partial(faked, build, x, is_later=True))])
        mine, *peers = medians(first)
        ratios.add(name, "trace and memory", mine, peers)
        ratios.add(name, "later steps under run", ran, medians(later))
    ratios.print_means()


if __name__ == "__main__":
    script() if sys.argv[1:] else main()
