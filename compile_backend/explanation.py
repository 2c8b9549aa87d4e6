"""`explain`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from compile_backend.check import Check
from compile_backend.fake_inputs import FakeInputs
from compile_backend.restore import restored
from compile_backend.rewrite import Rewrite
from meta_kernels import ShapeError
from meta_kernels.compat import dynamo as compat
from meta_kernels.compat.pytree import tree_map

_SHOWN = 6


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """What `meta_eager` makes of `fn(*args, **kwargs)`: its groups, why other calls stay slow, and the code.

    Specs may stand for tensors, on any device. The graphs run on fake tensors, so they change no real one.
    """
    if not callable(fn):
        raise TypeError(f"explain takes a function or module, but got {type(fn).__name__}")
    compat.BACKEND.require()
    fake_inputs = FakeInputs()
    sections: list[str] = []

    def backend(graph: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        check = Check(fake_inputs.revealed(restored(graph)), example_inputs, fake_inputs.spec_of)
        sections.append("\n".join([f"Graph {len(sections) + 1}", *_described(Rewrite(check, example_inputs), check)]))
        return partial(fake_inputs.run, graph)

    args, kwargs = tree_map(fake_inputs.make, (args, kwargs))
    try:
        compat.call_compiled_apart(fn, backend, args, kwargs)
    except RuntimeError as error:
        if isinstance(refusal := getattr(error, "inner_exception", None), ShapeError):
            raise refusal from None
        raise
    return "\n\n".join(sections) or "Dynamo captured no graph."


def _described(rewrite: Rewrite, check: Check) -> list[str]:
    plan = rewrite.plan
    groups = rewrite.notes + [
        f"{members[0].name} merges {len(members)} calls, {str(members[0].lead.dtype).removeprefix('torch.')} "
        f"on {members[0].lead.device}: {_some([member.node.name for member in members])}"
        for members in (plan.merged if plan else ())
    ]
    for node, parts in plan.splits.items() if plan else ():
        groups.append(f"{node.name} is split into {len(parts)} calls")
        groups += [f"  {label}: indices {_some(indices)}" for label, indices in parts.items()]
    by_reason = defaultdict(list)
    for node, reasons in plan.slow.items() if plan else ():
        by_reason[_some(reasons, "; ")].append(node.name)
    sections = {
        "Groups": groups or ["none"],
        "Stays slow": [f"{_some(names)}: {reason}" for reason, names in by_reason.items()],
        "Not checked": check.notes(),
        "Code": (rewrite.module or check.module).code.strip().splitlines(),
    }
    return [line for title, lines in sections.items() if lines for line in (f"{title}:", *[f"  {x}" for x in lines])]


def _some(items: Sequence[Any], separator: str = ", ") -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return separator.join(map(str, items[:_SHOWN])) + more
