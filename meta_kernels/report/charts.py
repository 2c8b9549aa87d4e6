"""A report's memory as two SVG charts: over the program's steps, and against a dimension."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import accumulate, groupby, pairwise

from meta_kernels.costs.memory import Memory
from meta_kernels.costs.units import format_bytes
from meta_kernels.report.values import printable
from meta_kernels.report.view import View, sizes_text

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 640, 280, 64, 24, 34
_RIGHT = _WIDTH - 24
_COLUMNS = 480  # a longer run is drawn by the highest step of each stretch
_SAMPLES = 32


def memory_charts(view: View) -> list[str]:
    sizes = view.sizes or _example_sizes(view)
    if not view.memory or sizes is None or not (timeline := view.memory.timeline(sizes)):
        return []
    charts = [_over_steps(timeline, sizes), *([_against_dimension(view, view.memory, sizes)] if sizes else [])]
    return ['<aside class="charts">', *charts, "</aside>"]


def _example_sizes(view: View) -> dict[str, int] | None:
    """Modest ones on the report's own path, if there are any."""
    for first, others in ((8, 128), (8, 224), (2, 32), (1, 1024)):
        sizes: dict[str, int] = {}
        for dim in view.report.dims:
            wanted = min(max(others if sizes else first, dim.min), dim.max or math.inf)
            sizes[dim.name] = int(wanted + -wanted % dim.multiple_of)
        if view.report.holds(sizes):
            return sizes
    return None


class Plot:
    """Axes from 0, with bytes upwards."""

    def __init__(self, width: float, height: float) -> None:
        self._step: int = 2 ** math.ceil(math.log2(max(height, 4) / 4))
        self._width, self._height = max(width, 1), self._step * max(math.ceil(height / self._step), 1)

    def x(self, value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / self._width, 1)

    def y(self, value: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _TOP) * value / float(self._height), 1)

    def points(self, pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in pairs)

    def mark(self, x: float, y: float, label: str) -> str:
        side = "end" if x > 0.8 * self._width else "start" if x < 0.2 * self._width else "middle"
        return f'<circle cx="{self.x(x)}" cy="{self.y(y)}" r="4"/>' + _text(
            self.x(x), self.y(y) - 9, label, side, "mark"
        )

    def below(self, x: float, label: str) -> str:
        return _text(self.x(x), _HEIGHT - _BOTTOM + 16, label, "middle")

    def figure(self, title: str, parts: Iterable[str], legend: str = "") -> str:
        grid = [
            f'<path class="grid" d="M{_LEFT},{self.y(size)}H{_RIGHT}"/>'
            + _text(_LEFT - 6, self.y(size) + 4, format_bytes(size).replace(".00", ""), "end")
            for size in range(0, self._height + 1, self._step)
        ]
        label = escape(printable(title))
        svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join([*grid, *parts])}</svg>'
        return f"<figure><h2>{label}</h2>{svg}{legend}</figure>"


def _over_steps(timeline: Sequence[tuple[str, Mapping[str, int]]], sizes: Mapping[str, int]) -> str:
    totals = [sum(by_kind.values()) for _, by_kind in timeline]
    stretch = math.ceil(len(totals) / _COLUMNS)
    edges = [*range(0, len(totals), stretch), len(totals)]
    shown = [max(range(start, end), key=totals.__getitem__) for start, end in pairwise(edges)]
    kinds = list(timeline[0][1])
    tops = [list(accumulate(timeline[at][1].values())) for at in shown]
    peak = max(shown, key=totals.__getitem__)
    plot, parts, legend = Plot(len(totals), totals[peak]), list[str](), list[str]()
    for number, kind in reversed(list(enumerate(kinds))):  # each is drawn from the axis, over the one above it
        if any(timeline[at][1][kind] for at in shown):
            outline = [(x, top[number]) for ends, top in zip(pairwise(edges), tops, strict=True) for x in ends]
            points = plot.points([(0, 0), *outline, (len(totals), 0)])
            parts.append(f'<polygon class="kind{number}" points="{points}"><title>{kind}</title></polygon>')
            legend.insert(0, f'<span class="kind{number}"></span>{kind}')
    start = 0
    for phase, steps in groupby(phase for phase, _ in timeline):
        length = len(list(steps))
        parts.append(f'<path class="tick" d="M{plot.x(start)},{_HEIGHT - _BOTTOM}v6"/>')
        parts += [plot.below(start + length / 2, phase)] if length > len(totals) / 10 else []
        start += length
    parts.append(plot.mark(peak + 0.5, totals[peak], f"peak {format_bytes(totals[peak])}"))
    return plot.figure(f"Memory over the steps{sizes_text(sizes)}", parts, f'<p class="legend">{"".join(legend)}</p>')


def _against_dimension(view: View, memory: Memory, sizes: Mapping[str, int]) -> str:
    """The requested bytes, where the report's own formula holds."""
    name = view.largest[0] if view.largest else view.report.dims[0].name
    capacity = view.capacity or memory.capacity
    step = next(dim.multiple_of for dim in view.report.dims if dim.name == name)

    def peak(size: int) -> int | None:
        at = {**sizes, name: size}
        return memory.requested(at) if view.report.holds(at) else None

    end = 2 * max(sizes[name], 2)
    while capacity and (last := peak(end)) is not None and last < capacity and end < sizes[name] << 20:
        end *= 2
    samples = sorted({sizes[name], *(end * n // _SAMPLES // step * step for n in range(_SAMPLES + 1))})
    curve = [(size, found) for size in samples if (found := peak(size)) is not None]
    plot = Plot(end, max([capacity or 0, *[found for _, found in curve]]))
    parts = [
        f'<polyline points="{plot.points(curve)}"/>',
        *[plot.below(end * n // 4, f"{end * n // 4:,}") for n in range(5)],
    ]
    if capacity:
        parts.append(f'<path class="capacity" d="M{_LEFT},{plot.y(capacity)}H{_RIGHT}"/>')
        parts.append(_text(_RIGHT, plot.y(capacity) + 14, f"capacity {format_bytes(capacity)}", "end", "capacity"))
    parts.append(plot.mark(sizes[name], memory.requested(sizes), f"{name}={sizes[name]:,}"))
    others = {key: size for key, size in sizes.items() if key != name}
    return plot.figure(f"Peak memory against {name}{sizes_text(others)}", parts)


def _text(x: float, y: float, text: str, anchor: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" class="{style}">{escape(printable(text))}</text>'
