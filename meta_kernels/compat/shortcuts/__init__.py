"""Patches that spare torch's tracing repeated work, and leave its graphs and guards as they were.

Each module has `CHANGES`, which lean on how some function of torch is written, and a `self_test` of that. One that
fails its test, or its import, is off.
"""

from __future__ import annotations

from functools import partial
from importlib import import_module

from meta_kernels.compat.features import Feature, switched_off
from meta_kernels.compat.patching import SharedChanges


def _shortcut(name: str) -> Feature:
    module = partial(import_module, f"{__name__}.{name}")
    return Feature(f"the {name} shortcut", lambda: module().CHANGES, lambda: module().self_test(), switched_off)


SHORTCUTS = {
    name: _shortcut(name) for name in ("arithmetic", "collector", "floats", "sources", "stacks", "tensor_meta")
}
shortcuts = SharedChanges(lambda: [change for shortcut in SHORTCUTS.values() for change in shortcut.changes()])
