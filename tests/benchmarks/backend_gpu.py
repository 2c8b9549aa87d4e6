"""On a GPU: the wall time of a step in eager and under each backend, with its values held against eager's.

`--host` is for a stand-in CUDA runtime, whose kernels cost nothing: it counts CPU time, and leaves Inductor out.

Usage: python -m tests.benchmarks.backend_gpu [--host] [PROGRAM ...]
"""

import gc
import statistics
import sys
import time
import warnings

import torch

import compile_backend
from tests.compile_backend.record import divide, momentum

ROUNDS, CALLS = 20, 10


def tensors(count, *dtypes):
    torch.manual_seed(0)
    return [torch.rand(256 + at % 5, 256, device="cuda").to(dtypes[at % len(dtypes)]) for at in range(count)]


def division():
    xs, scale = tensors(200, torch.float32, torch.float16), torch.tensor(1.001)
    return lambda: divide(xs, scale), xs


def momentum_by_hand():
    lists, lr = [tensors(100, torch.float32) for _ in range(3)], torch.tensor(0.01)
    return lambda: momentum(*lists, lr), lists[0]


def optimizer(kind, **options):
    def make():
        params = list(map(torch.nn.Parameter, tensors(100, torch.float32)))
        for p in params:
            p.grad = torch.full_like(p, 0.5)
        made = kind(params, lr=1e-3, **options)
        return lambda: made.step(), params

    return make


def encoder():
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(256, 4, 512, 0.0, batch_first=True), 6).cuda()
    x, out = torch.rand(2, 1, 64, 256, device="cuda")
    return lambda: out.copy_(model(x)), [out]


PROGRAMS = {
    "division": division,
    "momentum": momentum_by_hand,
    "sgd": optimizer(torch.optim.SGD, momentum=0.9),
    "adamw": optimizer(torch.optim.AdamW),
    "adamw-loop": optimizer(torch.optim.AdamW, foreach=False),
    "encoder": encoder,
    "nadam": optimizer(torch.optim.NAdam),
    "adamax": optimizer(torch.optim.Adamax),
}


def seconds(step, clock):
    start = clock()
    step()
    torch.cuda.synchronize()
    return clock() - start


def distance(tensors, wanted):
    return max(((a.float() - b.float()).norm() / b.float().norm()).item() for a, b in zip(tensors, wanted, strict=True))


@torch.no_grad()
def measure(name, backends, clock):
    """The backends take turns, so that a drift of the machine's speed touches all alike."""
    torch.compiler.reset()
    runs = {}
    for backend in ("uncompiled", *backends):
        step, state = PROGRAMS[name]()
        step = step if backend == "uncompiled" else torch.compile(step, backend=backend)
        gc.collect()
        runs[backend] = step, state, seconds(step, clock), []
    for _ in range(ROUNDS):
        for step, _, _, times in runs.values():
            times += [seconds(step, clock) for _ in range(CALLS)][2:]
    for backend, (_, state, first, times) in runs.items():
        error = distance(state, runs["uncompiled"][1])
        print(f"{name:12}{backend:12}{statistics.median(times) * 1e6:10.0f}{first:14.2f}{error:16.1e}", flush=True)


def main(args):
    warnings.simplefilter("ignore")
    if not torch.cuda.is_available():
        print("There is no GPU.")
        return
    backends = ["eager", compile_backend.meta_eager.__name__, *([] if "--host" in args else ["inductor"])]
    for backend in backends:  # their imports
        with torch.no_grad():
            x = torch.nn.Parameter(torch.ones(2, device="cuda"))
            x.grad = torch.ones_like(x)
            torch.compile(torch.optim.Adam([x]).step, backend=backend)()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"{'':24}{'us a step':>10}{'first call, s':>14}{'relative error':>16}")
    for name in [arg for arg in args if not arg.startswith("--")] or PROGRAMS:
        measure(name, backends, time.process_time if "--host" in args else time.perf_counter)


if __name__ == "__main__":
    main(sys.argv[1:])
