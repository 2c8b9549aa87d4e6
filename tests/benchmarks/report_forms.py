"""How a report's text, JSON and page grow from 10,000 steps to 100,000."""

import time

import torch

from meta_kernels import Report, TensorSpec, trace
from symbolic import dims

FORMS = {"text": str, "JSON": Report.to_json, "HTML": Report.to_html}


def report_of(steps):
    """Ten ops to a module, in two levels."""

    class Block(torch.nn.Module):
        def forward(self, x):
            for _ in range(5):
                x = x.sin().transpose(0, 1)
            return x

    groups = [torch.nn.Sequential(*[Block() for _ in range(10)]) for _ in range(steps // 100)]
    report = trace(torch.nn.Sequential(*groups), TensorSpec((*dims("B S"), 64)))
    assert len(report.steps) == steps + 1
    return report


def cost(form, report):
    start = time.process_time()
    size = len(form(report))
    return time.process_time() - start, size


def main():
    short, long = report_of(10_000), report_of(100_000)
    for name, form in FORMS.items():
        (base, _), (seconds, size) = cost(form, short), cost(form, long)
        print(f"{name}, 100,000 steps: {seconds:.1f} s, {size / 1e6:.0f} MB; {seconds / base:.1f}x the time of 10,000")


if __name__ == "__main__":
    main()
