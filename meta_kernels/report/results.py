"""`Results`: a program's results as formulas, and the conditions under which they hold."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

from torch.fx import Node

from meta_kernels.core.errors import ShapeError
from meta_kernels.core.hints import describe, is_within
from meta_kernels.core.kernel_limits import tightest
from meta_kernels.core.scope import Assumption, Cause, Condition, Scope, depends_on_values
from meta_kernels.core.spec import result_at
from meta_kernels.core.target import Target, restored
from meta_kernels.costs.flops import Flops
from meta_kernels.costs.memory import Memory
from meta_kernels.program.run import MAY_REWRITE
from meta_kernels.report.collectives import Collective, collectives_of
from meta_kernels.report.costs import Costs
from meta_kernels.report.rows import FAILED, FileChange, Record, Row
from meta_kernels.tensors.trees import map_tree
from symbolic import Dim, Size, Undecided
from symbolic.evaluation import truth_at
from symbolic.expr import Unknown


class Results:
    """All that a `Report` knows. Its forms are made from this."""

    def __init__(
        self,
        scope: Scope,
        outputs: Any,
        record: Record,
        error: Exception | None = None,
        again: Callable[..., Results] | None = None,
        *,
        may_recover: bool = False,
    ) -> None:
        self._again = again  # runs the program with other hints, and perhaps in a capacity
        self._may_recover = may_recover  # from running out of memory
        self._scope, self._record = scope, record
        self.outputs: Any = self._simplified(outputs)
        self.requirements: tuple[Condition, ...] = tuple(c for c in scope.requirements if c.cause is not Cause.CAUGHT)
        missed, caught = getattr(error, "guard", None), [c for c in scope.requirements if c.cause is Cause.CAUGHT]
        guards = [guard for guard in scope.guards if guard is not missed and guard.cause is not Cause.VALUES]
        self.guards: tuple[Condition, ...] = tuple(sorted(guards + caught, key=lambda guard: guard.order))
        self.assumptions: tuple[Assumption, ...] = scope.all_assumptions()  # what was taken on trust about values
        self.dims: tuple[Dim, ...] = tuple(scope.dims.values())
        self.unknowns: tuple[Unknown, ...] = tuple(scope.unknowns)  # the sizes that depend on values
        self.target: Target = scope.target
        self.files: tuple[FileChange, ...] = record.files()  # what the program would have written or deleted
        self.error = error  # set on the partial report that an error carries

    @cached_property
    def limits(self) -> tuple[Condition, ...]:
        """The conditions that the GPU's kernels set, less those that follow from the rest."""
        return tightest(list(self._scope.limits.values()), self._scope.facts)

    @cached_property
    def steps(self) -> tuple[Row, ...]:
        """Every node or op, in order."""
        return tuple(replace(step, result=self._simplified(step.result)) for step in self._record.rows())

    @cached_property
    def collectives(self) -> tuple[Collective, ...]:
        """What this rank exchanges with the others, in order."""
        return collectives_of(self._record)

    @property
    def failed_step(self) -> Row | None:
        """The op that a partial report ended at, if it was an op that failed."""
        return self.steps[-1] if self.error and self.steps and self.steps[-1].result is FAILED else None

    @cached_property
    def _results(self) -> dict[Any, Any]:
        inner = {node: self._simplified(result) for node, result in self._record.inner_results().items()}
        return {step.name: step.result for step in self.steps} | inner

    def __getitem__(self, node: Any) -> Any:
        """The result of a node, given as an `fx.Node`, a step or a name. A node may be of a subgraph."""
        return self._results[self._key(node)]

    def storages(self, node: Any) -> frozenset[Hashable]:
        """A token for each storage that a node's results may live in."""
        tensors = self._record.tensors(self._key(node))
        return frozenset([storage for x in tensors for storage in (x.storage, *x.storage.may_be)])

    def aliases(self, node_a: Any, node_b: Any) -> bool:
        """Whether two nodes' results may share storage."""
        return not self.storages(node_a).isdisjoint(self.storages(node_b))

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """Whether bounds, requirements, guards and limits all hold there. Those on values are taken as true."""
        return self._violation(self._values(sizes)) is None

    def at(self, sizes: Mapping[str, int]) -> Any:
        """The outputs at those sizes, or the `ShapeError` of the requirement that fails there.

        Where a guard is false the formulas say nothing, so the program is run again, down that path.
        So it is past a limit, where eager may turn to another kernel.
        """
        values = self._values(sizes)
        error = self._violation(values)
        is_past_limit = error is not None and self._violation(values, with_limits=False) is None
        if (isinstance(error, Undecided) or is_past_limit) and self._again is not None:
            with restored(self.target):
                other = self._again({dim.name: values[dim] for dim in self.dims})
            other._again = None  # noqa: SLF001
            return other.at(sizes)
        if error is not None:
            raise error
        return map_tree(lambda leaf: result_at(leaf, values), self.outputs)

    def memory(self, device: Any = None, *, expandable_segments: bool | None = None) -> Memory:
        """What the program needs on a device: by default its first GPU, or else the CPU.

        expandable_segments: the allocator's option, by default as `PYTORCH_CUDA_ALLOC_CONF` has it.
        """
        recovers = self._recovers if self._may_recover else None
        return Memory(self._costs.analysis, self._costs.path_at, device, expandable_segments, recovers)

    @property
    def flops(self) -> Size:
        """Of products, convolutions, attention and recurrent layers, wherever the report holds."""
        return self.flops_by_module[""].total

    @property
    def flops_by_module(self) -> dict[str, Flops]:
        """By a module's path, with those of its submodules. "" is the whole program."""
        return dict(self._costs.analysis.flops)

    @property
    def flops_notes(self) -> tuple[str, ...]:
        """A sentence for each custom op that the FLOPs leave out."""
        return tuple(self._costs.analysis.flops_notes)

    @cached_property
    def _costs(self) -> Costs:
        if self.error is not None:
            raise ValueError("the program failed, so its costs are not known") from self.error
        return Costs(self._record, self._values, self._violation, self._elsewhere if self._again else None)

    def _elsewhere(self, values: dict[Dim, int]) -> Costs:
        return self._with_eagers_ops(values)._costs  # noqa: SLF001

    def _recovers(self, sizes: Mapping[str, int], capacity: int) -> bool:
        values = self._values(sizes)
        with suppress(Exception):
            return bool(self._again and self._with_eagers_ops(values, capacity))
        return False

    def _with_eagers_ops(self, values: dict[Dim, int], *capacity: int) -> Results:
        assert self._again is not None
        with restored(self.target):
            context = copy_context()
            context.run(MAY_REWRITE.set, False)
            return context.run(self._again, {dim.name: values[dim] for dim in self.dims}, *capacity)

    def _key(self, node: Any) -> Any:
        if isinstance(node, Node) and node in self._results:
            if isinstance(missing := self._results[node], KeyError):
                raise missing
            return node
        name = node if isinstance(node, str) else getattr(node, "name", None)
        if name not in self._results:
            raise KeyError(f"the report has no node {node!r}")
        return name

    def _simplified(self, tree: Any) -> Any:
        return map_tree(self._scope.simplify, tree)

    def _values(self, sizes: Mapping[str, int]) -> dict[Dim, int]:
        sizes = {str(name): size for name, size in sizes.items()}
        if missing := [dim.name for dim in self.dims if dim.name not in sizes]:
            raise KeyError(
                f"no size is given for {', '.join(missing)}; the dimensions are {', '.join(map(str, self.dims))}"
            )
        values = {dim: sizes[dim.name] for dim in (*self.dims, *self._scope.unknowns) if dim.name in sizes}
        for dim, size in values.items():
            if isinstance(size, bool) or not isinstance(size, Integral):  # a sweep's sizes may be NumPy's
                raise TypeError(f"the size of {dim} must be an int, but got {size!r}")
        return {dim: int(size) for dim, size in values.items()}

    def _violation(self, values: dict[Dim, int], *, with_limits: bool = True) -> Exception | None:
        def is_false(recorded: Condition) -> bool:
            condition = recorded.condition
            return not (
                (depends_on_values(condition) and not condition.symbols <= values.keys()) or truth_at(condition, values)
            )

        where = ", ".join(f"{dim}={size}" for dim, size in values.items())
        for dim, size in values.items():
            if not is_within(dim, size):
                return ValueError(f"{dim}={size} is outside its bounds: {describe(dim)}")
        # Off the traced path nothing is known, not even that a later requirement applies.
        for guard in filter(is_false, self.guards):
            return Undecided(
                f"at {where} the program takes another path: `{guard}` is false, from {guard.origin}; "
                "give these sizes as hints"
            )
        limits = self._scope.limits.values() if with_limits else ()
        for requirement in filter(is_false, (*self.requirements, *limits)):
            error = ShapeError(f"{requirement.reason}; `{requirement}` is false at {where}")
            error.op, error.origin = requirement.origin.op, requirement.origin
            return error
        return self.error
