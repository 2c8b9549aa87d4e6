"""Groups of changes to torch, each of which tests what it relies on. One that fails refuses its feature alone."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import torch

from meta_kernels.compat.errors import UnsupportedOp
from meta_kernels.compat.patching import Change, Patch, Patches, in_rows

FEATURES: dict[str, Feature] = {}  # those whose modules have been imported, by name


class Feature:
    """name: what a user would call it, such as "DistributedDataParallel".

    changes: lists its changes. Every private name that it needs is looked up here or in `test`, not at import.
    test: raises, or returns False, unless torch behaves as the changes expect. It runs once, without them.
    refusals: given the error to raise, lists the changes that make the feature's public entries raise it.
    """

    def __init__(
        self,
        name: str,
        changes: Callable[[], Iterable[Change]] = tuple,
        test: Callable[[], object] = lambda: None,
        refusals: Callable[[Callable[..., Any]], Iterable[Change]] | None = None,
    ) -> None:
        self.name, self._changes, self._test, self._refusals = name, changes, test, refusals
        FEATURES[name] = self

    @cached_property
    def failure(self) -> str | None:
        """Why the installed torch cannot serve the feature."""
        try:
            for change in self._changes():
                for patch in change.patches if isinstance(change, Patches) else [change]:
                    if isinstance(patch, Patch):
                        patch.check()
            return "its self-test failed" if self._test() is False else None
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def require(self, *args: Any, **kwargs: Any) -> None:
        """It takes any arguments, so that it can replace an entry."""
        if self.failure:
            raise UnsupportedOp(f"{self.name} is not supported on torch {torch.__version__} ({self.failure})")

    def changes(self) -> list[Change]:
        """Its own, or else its refusals. A feature that has none is essential to its caller, and raises."""
        if not self.failure:
            return in_rows(self._changes())
        if self._refusals is None:
            self.require()
        return list(self._refusals(self.require)) if self._refusals else []


def switched_off(refuse: Callable[..., Any]) -> list[Change]:
    """The `refusals` of a shortcut, without which everything still works."""
    return []


def expect_parameters(function: Callable[..., Any], names: str) -> None:
    """For a self-test: a private function's parameters start with these, and any others have defaults."""
    parameters, wanted = list(inspect.signature(function).parameters.values()), names.split()
    rest = [p for p in parameters[len(wanted) :] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if [p.name for p in parameters[: len(wanted)]] != wanted or any(p.default is p.empty for p in rest):
        found = ", ".join(p.name for p in parameters)
        raise TypeError(f"{function.__qualname__} takes ({found}), and not ({', '.join(wanted)})")
