"""An overload, bound to whoever answers for it: its rule, its functional form's, or a fallback."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from meta_kernels.compat.ops import all_names, has_dense_kernel, is_composite, schema_of
from meta_kernels.core import known_schemas, registry
from meta_kernels.core.errors import ShapeError, UnsupportedOp, out_of_scope
from meta_kernels.core.info import Aliasing, info_of
from meta_kernels.core.launches import launched
from meta_kernels.core.registry import RULES, Out, Rule, as_overload, find_op, where_defined
from meta_kernels.core.schema import Signature
from meta_kernels.core.scope import Scope, current_scope
from meta_kernels.core.variants import Answer, derive, functional_form

# For ops without a rule: each gives a description and an answer, or None. Layers above the core add them.
FALLBACKS: list[Callable[..., tuple[str, Answer] | None]] = []
# How C++ asks a tensor with symbolic sizes for plain ints.
_QUERIES = {"aten::size", "aten::stride", "aten::numel", "aten::storage_offset"}
_ASK_LIBRARY = re.compile("cudnn|mkldnn|batch_norm|_int4pack|_new_zeros_with")
_OUT_OF_SCOPE = re.compile(
    "sparse|spdiags|nested|jagged|(?<!fake_)quantize_per|quantized|dequantize|dyn_quant|mkldnn|miopen|_mps|mps_"
)


class Operator:
    """An overload with all that is known of it: its bound signature, whoever answers for it, and its `info`."""

    def __init__(self, op: Any) -> None:
        self.op = op
        self.name, self.namespace = str(op).removesuffix(".default"), op.namespace
        self.signature = Signature(op)
        self.info = info_of(op.name())
        written = RULES.get(op.name())
        self.has_changed_schema = written is not None and not _fits(written, op.name(), self.signature)
        self.rule: Rule | None = None if self.has_changed_schema else written
        self.is_composite = is_composite(op)
        # 1, 1.0 and True hash alike, and a memo key tells them apart only outside lists.
        self.is_memoisable = "List[number]" not in self.signature.types
        self.is_out_of_scope = op.namespace == "aten" and bool(_OUT_OF_SCOPE.search(self.name))
        self.aliasing = self._aliasing()
        self.is_view = self.aliasing is Aliasing.VIEW
        self.aliases_by_definition = self.is_composite and (self.aliasing is not Aliasing.FRESH or not self.rule)
        self.declares_alias = any(argument.alias_info for argument in self.signature.arguments)
        self.needs_opening = self.is_composite and (self.declares_alias or not self.rule)  # in a trace
        flag = self.info.statistics_flag
        self.writes = bool(self.signature.written or flag)
        # It writes the values of its first argument, a tensor or a list of them, and returns that or nothing.
        self.updates_self = (
            self.signature.written == [0]
            and not (flag or self.info.rebinds or self.signature.outs or torch.Tag.inplace_view in op.tags)
            and self.signature.returns == len(self.signature.returned_writes) <= 1
        )
        self._updates_if = self.signature.names.index(flag) if flag and not self.signature.written else None
        results = [str(result.type) for result in schema_of(op).returns]
        self.is_without_tensors = not self.signature.tensors and not any("Tensor" in kind for kind in results)
        self.is_query = op.name() in _QUERIES
        tags = set(op.tags)
        self.is_inplace_view = torch.Tag.inplace_view in tags  # it changes a tensor's metadata, and no value
        self.is_pointwise = torch.Tag.pointwise in tags
        self.reads_values = not tags.isdisjoint((torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape))
        self.asks_library = bool(_ASK_LIBRARY.search(self.name))  # a size that it leaves open is cuDNN's choice
        self.is_seeded = torch.Tag.nondeterministic_seeded in tags
        self.is_deterministic = op.namespace == "aten" and not self.is_seeded and "empty" not in self.name
        self.source = ""
        self.answer = self._choose()

    def __call__(self, scope: Scope, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The op's results. `scope` must be the current one."""
        values = None
        try:
            values = self.signature.bind(args, kwargs)
            if scope.facts.version:
                values = list(map(scope.simplify, values))
            if self.answer is None:
                raise self._unsupported()
            return self.answer(values)
        except ShapeError as error:
            error.op = self.name
            error.operands = list(self.signature.named_tensors(values))[:8] if values else []
            error.origin = error.origin or scope.locate()
            raise

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that were given, by name."""
        return dict(zip(self.signature.names, args, strict=False), **kwargs)

    def is_writing(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the call may write, as batch norm does only in training."""
        if (at := self._updates_if) is None:
            return self.writes
        return bool(args[at] if at < len(args) else kwargs.get(self.signature.names[at]))

    def written_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Every tensor that the call writes, whether or not its schema says so."""
        named, names = self.named(args, kwargs), self.signature.names
        written = [named.get(names[at]) for at in self.signature.written]
        if named.get(self.info.statistics_flag or ""):
            written += [named["running_mean"], named["running_var"]]
        return [x for each in written for x in (each if isinstance(each, (list, tuple)) else [each]) if x is not None]

    def written_tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> list[tuple[Any, Any]]:
        """Each argument that the op writes and returns, with its spec afterwards."""
        results = result if self.signature.returns > 1 else (result,)
        return [
            (args[at] if at < len(args) else kwargs[self.signature.names[at]], results[index])
            for index, at in self.signature.returned_writes
        ]

    def _aliasing(self) -> Aliasing:
        is_in_place = self.name.split(".")[1].endswith("_")
        if (stated := self.info.aliasing) and not is_in_place:
            return stated if self.is_composite or stated in (Aliasing.VIEW, Aliasing.EACH) else Aliasing.FRESH
        if self.op.is_view or (self.rule and self.rule.aliases_input):
            return Aliasing.BY_DEFINITION if self.is_composite else Aliasing.VIEW
        return Aliasing.FRESH

    def _choose(self) -> Answer | None:
        if self.rule:
            self.source = where_defined(self.rule.function)
            function, check = _positional(self.rule.function, self.signature), self.signature.check_results
            checked = (lambda *values: check(function(*values), self.source)) if self.rule.is_users else function
            return launched(self.op, self.signature, self.rule, self.info, checked)
        form = None if self.has_changed_schema else functional_form(self.op)
        base = operator_for(form) if form is not None else None
        if base and base.answer and (not self.is_composite or (base.rule and base.rule.out)):
            self.source = f"derived from {base.name}"
            return derive(self.op, self.signature, base.signature, base.answer, (base.rule and base.rule.out) or Out())
        if self.has_changed_schema and not self.is_composite:
            return None
        for fallback in FALLBACKS:
            if found := fallback(self):
                self.source = found[0]
                return found[1]
        return None

    def _unsupported(self) -> UnsupportedOp:
        if self.has_changed_schema:
            return UnsupportedOp(
                f"the rule at {where_defined(RULES[self.op.name()].function)} was not written for "
                f"the schema on torch {torch.__version__}: {schema_of(self.op)}"
            )
        if self.is_out_of_scope:
            return out_of_scope(self.name)
        return UnsupportedOp(
            f"{self.name} has no rule. Add one with @meta_kernels.rule(torch.ops.{self.op}), "
            "or give a custom op a fake implementation with torch.library.register_fake"
        )


_operators: dict[int, Operator] = {}  # by id, as an overload hashes in Python; an Operator keeps its op alive
registry.on_change.append(_operators.clear)


def operator_for(op: Any) -> Operator:
    found = _operators.get(id(op))
    if found is None:
        op = as_overload(op)
        found = _operators.get(id(op)) or Operator(op)
        if found.answer is not None or op.namespace == "profiler":  # a custom op may yet be given a fake implementation
            _operators[id(op)] = found
    return found


def apply(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Another op's answer, with its defaults and its device and dtype checks, for a rule that builds on it."""
    return operator_for(_named(name))(current_scope(), args, kwargs)


_named = cache(find_op)


def ops_without_a_rule() -> list[str]:
    """The schemas of the installed torch's dense ATen ops that nothing answers, less the forms that torch generates."""
    names = [name for name in all_names() if name.startswith("aten::") and "::_test_" not in name]
    found = [operator_for(find_op(name)) for name in sorted(names) if name not in RULES and has_dense_kernel(name)]
    missing = [each.op for each in found if each.answer is None and not each.is_out_of_scope]
    return [str(schema_of(op)) for op in missing if torch.Tag.generated not in op.tags]


def changed_schemas() -> list[str]:
    """The installed torch's schemas that their ops' rules were not written for."""
    ops = [op for op in map(find_op, sorted(RULES)) if op is not None]
    return [str(schema_of(op)) for op in ops if operator_for(op).has_changed_schema]


def _fits(rule: Rule, name: str, signature: Signature) -> bool:
    """A rule of ours must know the very schema. Any other must at least take its arguments."""
    if name in known_schemas.recorded():
        return known_schemas.digest(signature) in known_schemas.recorded()[name]
    keywords = _keywords(rule.function, signature)
    args = signature.names if keywords is None else signature.names[: signature.positional]
    try:
        inspect.signature(rule.function).bind(*args, **dict.fromkeys(keywords or ()))
    except TypeError:
        return False
    return True


def _keywords(function: Callable[..., Any], signature: Signature) -> list[str] | None:
    """The schema's keyword-only arguments that a rule declares so. None if it takes all of them by position."""
    parameters = inspect.signature(function).parameters.values()
    declared = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    names = signature.names[signature.positional :]
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return names
    return [name for name in names if name in declared] or None


def _positional(function: Callable[..., Any], signature: Signature) -> Callable[..., Any]:
    """The rule as a function of every argument by position."""
    if (keywords := _keywords(function, signature)) is None:
        return function

    def call(*values: Any) -> Any:
        args, kwargs = signature.unbind(values)
        return function(*args, **{name: kwargs[name] for name in keywords})

    return call
