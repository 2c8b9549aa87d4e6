"""An outcome as one page, with no scripts and nothing to fetch."""

from __future__ import annotations

from html import escape
from importlib import resources

from meta_kernels.costs.units import format_bytes
from meta_kernels.report.charts import Plot
from meta_kernels.report.values import printable
from meta_kernels.running.job import Job
from meta_kernels.running.outcome import Outcome

# From the highest, each with its colour among the page's kinds.
_SERIES = (("reserved", "reserved", 1), ("peak", "allocated at the step's peak", 0), ("requested", "after the step", 3))
_TICKS = 4


def page(job: Job, outcome: Outcome, verdict: str) -> str:
    style = resources.files("meta_kernels.report").joinpath("page.css").read_text(encoding="utf-8")
    title = escape(printable(" ".join([job.program, *job.arguments])))
    answer, *details = verdict.split("\n\n")
    kind = ' class="error"' if outcome.failure else ""
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>",
            f"<pre{kind}>{escape(answer)}</pre>",
            *([f'<aside class="charts">{_chart(job, outcome)}</aside>'] if outcome.memory.samples else []),
            *[f"<pre>{escape(part)}</pre>" for part in details],
            "</html>\n",
        ]
    )


def _chart(job: Job, outcome: Outcome) -> str:
    samples, steps = outcome.memory.samples, outcome.optimizer_steps
    most = max(each.reserved for each in samples)
    shows_capacity = job.capacity < 3 * most
    plot, parts, legend = Plot(steps, job.capacity if shows_capacity else most), [], []
    edges = [0, *[each.step for each in samples[:-1]], steps]
    for field, label, colour in _SERIES:
        outline = [(x, getattr(each, field)) for at, each in enumerate(samples) for x in edges[at : at + 2]]
        points = plot.points([(0, 0), *outline, (steps, 0)])
        parts.append(f'<polygon class="kind{colour}" points="{points}"><title>{label}</title></polygon>')
        legend.append(f'<span class="kind{colour}"></span>{label}')
    parts += [plot.below(step, f"{step:,}") for step in sorted({steps * n // _TICKS for n in range(_TICKS + 1)})]
    if shows_capacity:
        y = plot.y(job.capacity)
        parts.append(f'<path class="capacity" d="M{plot.x(0)},{y}H{plot.x(steps)}"/>')
        parts.append(f'<text class="capacity" x="{plot.x(0) + 4}" y="{y - 4}">{format_bytes(job.capacity)}</text>')
    return plot.figure("Memory over the optimizer's steps", parts, f'<p class="legend">{"".join(legend)}</p>')
