"""Random numbers from outside torch. The path may depend on them, so a draw is a branch or an assumption."""

from __future__ import annotations

import random
from typing import Any

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core import rounding
from meta_kernels.core.checks import unknown_float
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tracing.state.generators import DRAWN
from meta_kernels.tracing.tracer import Tracer, while_tracing

_UNPATCHED = random.random


def _assumed(tracer: Tracer, original: Any, *args: Any, **kwargs: Any) -> Any:
    tracer.undo_log.generators.has_drawn = True
    tracer.scope.assume(DRAWN)
    return original(*args, **kwargs)


def _random(tracer: Tracer, original: Any) -> Any:
    return _as_value(tracer, _fraction(tracer, original))


def _uniform(tracer: Tracer, original: Any, a: Any, b: Any) -> Any:
    return _as_value(tracer, a + (b - a) * _fraction(tracer, _UNPATCHED))


def _fraction(tracer: Tracer, draw: Any) -> Any:
    """Every run starts from one state, so each of `verify`'s sets of data has a seed, unless the code has set one."""
    plan = tracer.chooser and tracer.chooser.plan
    if plan and plan.data and tracer.undo_log.generators.is_pythons_untouched():
        plan.python_seed = plan.data.seed
        random.seed(plan.python_seed)
    return draw()


def _as_value(tracer: Tracer, drawn: Any) -> Any:
    """For `verify`, a random float is a value, so that both sides of a test of it are followed."""
    tracer.undo_log.generators.has_drawn = True
    if tracer.chooser is None or not tracer.chooser.covers_both_sides or type(drawn) is not float:
        tracer.scope.assume(DRAWN)
        return drawn
    return to_torch(rounding.derived(unknown_float(), lambda: drawn))


def _changes() -> list[Change]:
    # Every method of a `Random` goes through the first two. The last is the system's entropy, which also seeds NumPy.
    sources = (random.Random, "random"), (random.Random, "getrandbits"), (random, "_urandom")
    return [
        *[Patch(owner, name, while_tracing(_assumed)) for owner, name in sources],
        Patch(random, "random", while_tracing(_random)),
        Patch(random, "uniform", while_tracing(_uniform)),
    ]


FEATURE = Feature("Random numbers", _changes)
