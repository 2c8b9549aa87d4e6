"""Memory and FLOPs, as tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from meta_kernels.core.spec import result_at
from meta_kernels.costs.units import format_bytes
from meta_kernels.costs.usage import Held
from meta_kernels.report.table import Table, table
from meta_kernels.report.values import shape_text
from meta_kernels.report.view import View, sizes_text
from symbolic import Size

_LARGEST = 5  # tensors that are listed
_LONG = 400  # characters; a longer formula is only in the JSON
_READABLE = 140
_LONG_TEXT = "a formula of {:,} characters, which the JSON holds"


def peak_text(view: View) -> str:
    """A formula that is too long to read gives way to the one that holds near the sizes."""
    assert view.memory is not None
    if len(whole := count_text(view.memory.peak)) <= _READABLE or not view.sizes:
        return f"bytes: {whole if len(whole) <= _READABLE else _LONG_TEXT.format(len(whole))}"
    return f"bytes near these sizes: {_formula_text(view.memory.peak_near(view.sizes))}"


def largest_tensors(tensors: Sequence[Held]) -> Table:
    rows = [
        (format_bytes(x.nbytes), x.kind, "scratch" if x.spec is None else shape_text(x.spec), x.name, x.module or "")
        for x in tensors
    ]
    return table("Largest tensors at the peak", ("bytes", "kind", "result", "name", "module"), rows)


def cost_tables(view: View) -> list[Table]:
    memory, total = view.memory, view.flops.get("", (0, 0))
    over = f" of {view.iterations} passes" if view.iterations > 1 else ""
    formulas = {f"forward FLOPs{over}": total[0], f"backward FLOPs{over}": total[1]}
    formulas = {f"peak bytes on {memory.device}": memory.peak, **formulas} if memory else formulas
    rows = [(name, _formula_text(size)) for name, size in formulas.items() if size != 0]
    rows += [("not in the FLOPs", note) for note in view.flops_notes]
    tables = [
        table("Costs", ("cost", "formula"), rows + [(cost, f"not known: {why}") for cost, why in view.gaps.items()])
    ]
    if usage := view.usage:
        counts = [("requested", usage.requested), *[(f"  {kind}", n) for kind, n in usage.by_kind.items() if n]]
        # An allocator that runs short gives its cached blocks back.
        is_squeezed = view.fits and view.capacity and usage.reserved > view.capacity
        counts += [
            ("allocated", usage.allocated),
            ("reserved, given room" if is_squeezed else "reserved", usage.reserved),
        ]
        rows = [(name, format_bytes(count)) for name, count in counts]
        rows.append((f"in {usage.phase}", f"{usage.origin.op} at {usage.origin}"))
        tables += [
            table(f"Peak memory{sizes_text(view.sizes)}", ("peak", "bytes"), rows),
            largest_tensors(usage.tensors[:_LARGEST]),
        ]
    return (
        [*tables, table("Notes on memory", ("note",), [(note,) for note in memory.notes])]
        if memory and usage
        else tables
    )


def collective_table(view: View) -> Table:
    """The calls of each kind, over each size of group, together."""
    groups: dict[tuple[str, int | None], list[Size]] = defaultdict(list)
    for call in view.report.collectives:
        groups[call.kind, call.ranks].append(call.nbytes)
    rows = []
    for (kind, ranks), sizes in groups.items():
        total = _at_sizes(view, sum(sizes)) if view.sizes else sum(sizes)
        amount = format_bytes(total) if isinstance(total, int) else _formula_text(total)
        rows.append((kind, str(ranks or ""), f"{len(sizes):,}", amount))
    return table(f"Collectives{sizes_text(view.sizes)}", ("kind", "ranks", "calls", "bytes"), rows)


def _at_sizes(view: View, size: Size) -> Any:
    return result_at(size, {dim: (view.sizes or {})[dim.name] for dim in view.report.dims})


def count_text(count: Size) -> str:
    return f"{count:,}" if isinstance(count, int) else str(count)


def flops_text(view: View, path: str) -> str:
    """A module's, forward and backward together, at the view's sizes."""
    count = _at_sizes(view, sum(view.flops.get(path, ())))
    return "" if count == 0 else f"{count:.3g}" if isinstance(count, int) else "by values"


def _formula_text(size: Size) -> str:
    text = count_text(size)
    return text if len(text) <= _LONG else _LONG_TEXT.format(len(text))
