"""What `meta-kernels run` costs the host: a Llama of 8 billion parameters, a loop of 10,000 steps, and a dataset."""

import json
import re
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

REPORT = """
import resource, time
def report(name):
    print("measured", name, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
LLAMA = """
import torch, transformers
config = transformers.LlamaConfig(
    hidden_size=4096, intermediate_size=14336, num_hidden_layers=32, num_attention_heads=32, num_key_value_heads=8,
    vocab_size=128256,
)
model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(3):
    ids = torch.randint(128256, (1, 2048)).cuda()
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save(model.state_dict(), "model.pt")
report("end")
"""
LOOP = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(800, 256), torch.randint(10, (800,)))
report(0)
for epoch in range(1, 101):
    for x, y in torch.utils.data.DataLoader(data, 8, shuffle=True):
        loss = torch.nn.functional.cross_entropy(model(x.cuda()), y.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
    if epoch % 10 == 0:
        report(100 * epoch)
"""
DATASET = """
import os
report("start")
files = [os.path.join(folder, name) for folder, _, names in os.walk({root!r}) for name in names]
report("listed")
for file in files:
    open(file, "rb").close()
report("opened")
"""
FILES = 50_000


def measure(script):
    """The answer, and for each of the script's reports its name, CPU seconds, and peak of host memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "train.py")).write_text(REPORT + script)
        command = [sys.executable, "-m", "meta_kernels", "run", "--gpu", "H100", "--timeout", "0", "--json", path]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    unit = 2**20 if sys.platform == "darwin" else 2**10
    rows = re.findall(r"measured (\S+) (\S+) (\d+)", done.stderr)
    return json.loads(done.stdout), [(name, float(seconds), int(size) / unit) for name, seconds, size in rows]


def time_dataset():
    with tempfile.TemporaryDirectory() as root:
        for index in range(FILES):
            (folder := Path(root, "train", f"class{index % 100}")).mkdir(parents=True, exist_ok=True)
            (folder / f"{index}.jpg").touch()
        script = DATASET.format(root=root)
        ours = [seconds for _, seconds, _ in measure(script)[1]]
        printed = subprocess.check_output([sys.executable, "-c", REPORT + script], text=True)
    plain = [float(line.split()[2]) for line in printed.splitlines()]
    for task, *spans in zip(("list", "open"), pairwise(ours), pairwise(plain), strict=True):
        under_run, in_python = [(end - start) / FILES * 1e6 for start, end in spans]
        print(f"to {task} a file of a dataset: {under_run:.0f} us, and {in_python:.0f} us in plain Python")


if __name__ == "__main__":
    answer, [(_, seconds, host)] = measure(LLAMA)
    peak = answer["memory"]["allocated"] / 2**30
    print(f"Llama 8B, 3 steps and a checkpoint: {peak:.1f} GiB on the GPU, {host:.0f} MiB on the host, {seconds:.0f} s")
    rows = measure(LOOP)[1]
    for (_, before, _), (steps, seconds, host) in pairwise(rows):
        print(f"{int(steps):>6,} steps: {seconds - before:.1f} ms for each of the last 1,000, {host:.0f} MiB")
    time_dataset()
