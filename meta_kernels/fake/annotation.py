"""`annotate`: fills `node.meta["val"]`, as `FakeTensorProp` does."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import snapshot_fake
from torch.fx.experimental.symbolic_shapes import compute_unbacked_bindings, rebind_unbacked
from torch.fx.node import map_aggregate, map_arg

from meta_kernels.compat import fake as compat
from meta_kernels.compat import pytree
from meta_kernels.compat.fake import state_of
from meta_kernels.compat.ops import HigherOrderOperator, schema_of
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.core.errors import ShapeError
from meta_kernels.fake import hooks
from meta_kernels.fake.answers import DECLINED, answer_directly
from meta_kernels.fake.traits import OpTraits, traits_of
from meta_kernels.graphs.exported import user_outputs
from meta_kernels.graphs.origins import origin_of
from meta_kernels.tensors.trees import leaves

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def annotate(graph_module: GraphModule | ExportedProgram, /, *fake_inputs: Any) -> Any:
    """Runs the graph on FakeTensors with our answers, records each node's value, and returns the output.

    It takes one input for each placeholder, or an exported program's user inputs, or none to use the placeholders'
    own values. Real tensors, among them or in the module, are made fake. If it fails, the graph is as it was.
    """
    hooks.FAKE_TENSORS.require()
    if isinstance(graph_module, ExportedProgram):
        outputs = annotate(graph_module.graph_module, *_program_inputs(graph_module, fake_inputs))
        return user_outputs(graph_module, outputs)
    if not isinstance(graph_module, GraphModule):
        kind = type(graph_module).__name__
        raise TypeError(f"annotate takes a torch.fx.GraphModule or an ExportedProgram, but got {kind}")
    own_values = None if fake_inputs else _own_values(graph_module)
    mode = _mode_of(own_values or fake_inputs)
    mode.epoch += 1  # sizes that values decide get new symbols, which are then tied to the old ones
    mode.reset_nt_tensor_id_counter()
    walk = _Pass(graph_module, mode, torch.is_grad_enabled())
    inputs = map_aggregate(own_values or fake_inputs, walk.fake)
    passes = [walk]

    def run_subgraph(module: GraphModule, *args: Any) -> Any:
        passes.append(inner := _Pass(module, mode, walk.has_grad))
        output = inner.run(iter(module.graph.process_inputs(*args)))
        compat.leave_pending(mode.shape_env, [s for found in inner.bindings.values() for s in found], leaves(output))
        return module.graph.process_outputs(output)

    def run(rollback: Rollback) -> Any:
        hooks.fake_tensors.use(rollback)
        # Each higher-order op knows what its subgraphs take, and calls them.
        for module in graph_module.modules():
            if isinstance(module, GraphModule) and module is not graph_module and "forward" not in vars(module):
                rollback.add(vars(module).pop, "forward", None)
                vars(module)["forward"] = partial(run_subgraph, module)
        with compat.real_inputs_accepted(), mode, torch.no_grad():
            return walk.run(iter(inputs if own_values else graph_module.graph.process_inputs(*inputs)))

    output = with_rollback(run)
    for finished in passes:
        for node, value in finished.records.items():
            if value is not None:
                _write(node, value)
        for node, bindings in finished.bindings.items():
            node.meta["unbacked_bindings"] = bindings
            if not bindings:
                del node.meta["unbacked_bindings"]
    return graph_module.graph.process_outputs(output)


def _own_values(module: GraphModule) -> list[Any] | None:
    """Copies of what the placeholders were traced with, as the graph may change its inputs' metadata."""
    metas = [node.meta for node in module.graph.find_nodes(op="placeholder")]
    if not all("val" in meta or "example_value" in meta for meta in metas):
        return None
    values = [meta["val"] if "val" in meta else meta["example_value"] for meta in metas]
    return [_copied(value) for value in values]


def _copied(value: Any) -> Any:
    if (state := state_of(value)) is None or value.layout is not torch.strided or value.is_nested:
        return value
    return compat.snapshot(state.fake_mode, value).requires_grad_(value.requires_grad)


def _program_inputs(program: ExportedProgram, inputs: tuple[Any, ...]) -> list[Any]:
    """One for each placeholder. The weights keep their fake values, unless the inputs are of another mode."""
    nodes, entries = program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs
    values = [
        entry.arg.value if isinstance(entry.arg, ConstantArgument) else _copied(node.meta.get("val"))
        for node, entry in zip(nodes, entries, strict=True)
    ]
    if not inputs:
        return values
    given = pytree.tree_leaves(inputs)
    places = [at for at, entry in enumerate(entries) if entry.kind is InputKind.USER_INPUT]
    if len(given) != len(places):
        names = ", ".join(nodes[at].name for at in places)
        raise TypeError(f"the program takes {len(places)} inputs ({names}), but got {len(given)}")
    if (mode := next(filter(None, map(compat.mode_of, given)), None)) is not None:
        values = [x if compat.mode_of(x) in (None, mode) else mode.from_tensor(x, static_shapes=True) for x in values]
    for at, value in zip(places, given, strict=True):
        values[at] = value
    return values


def _write(node: Node, value: Any) -> None:
    meta = node.meta
    meta["val"] = value
    if "tensor_meta" in meta:
        requires_grad = getattr(meta["tensor_meta"], "requires_grad", False)  # a recorded value has no history
        meta["tensor_meta"] = map_aggregate(
            value, lambda x: compat.tensor_metadata(x, requires_grad) if isinstance(x, torch.Tensor) else x
        )


def _mode_of(inputs: Any) -> Any:
    modes = {id(mode): mode for leaf in leaves(inputs) if (mode := compat.mode_of(leaf)) is not None}
    if len(modes) > 1:
        raise ValueError("the inputs come from different FakeTensorModes; make them all with one")
    return next(iter(modes.values()), None) or compat.ambient_mode(leaves(inputs))


class _Pass:
    """Skips the dispatcher and autograd wherever a rule answers, since a recorded value has no history."""

    def __init__(self, module: GraphModule, mode: Any, has_grad: bool) -> None:
        self.module, self.mode = module, mode
        self.values: dict[Node, Any] = {}
        self.records: dict[Node, Any] = {}
        self.bindings: dict[Node, Any] = {}
        self.has_grad = has_grad
        self.trained: set[Node] = set()  # those that would require grad, which some composites ask
        # A later call may change a tensor's metadata, so each record must be a copy.
        self.copies = any(map(_may_reshape_in_place, module.graph.nodes))
        self.interpreter: Any = None

    def fake(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and compat.mode_of(value) is None:
            return self.mode.from_tensor(value, static_shapes=True)
        return value

    def run(self, inputs: Iterator[Any]) -> Any:
        values, records, env = self.values, self.records, self.mode.shape_env
        output = None
        for node in self.module.graph.nodes:
            if node.op == "placeholder":
                value = self._input(node, inputs)
            else:
                try:
                    value = self._call(node)
                except ShapeError as error:
                    error.origin = origin_of(node)
                    raise
                except Exception as error:
                    error.add_note(f"  at {origin_of(node)}")
                    raise
            state = state_of(value)
            if state is not None and value.requires_grad and self.has_grad:
                self.trained.add(node)
            values[node] = output = value
            is_own = state is not None and node.op == "call_function" and not self.copies
            is_bare = is_own and state.constant is None and not value.requires_grad
            records[node] = value if is_bare else map_aggregate(value, self._record)
            if env is not None and (env.pending_fresh_unbacked_symbols or "unbacked_bindings" in node.meta):
                self._bind(env, node, value)
        if extra := sum(1 for _ in inputs):
            raise TypeError(f"annotate got {extra} more inputs than the graph has placeholders")
        return output

    def _bind(self, env: Any, node: Node, value: Any) -> None:
        """Ties the sizes that values decide to the node's earlier symbols, if those are of this env."""
        is_bound = "unbacked_bindings" in node.meta
        if is_bound and any(compat.env_of(x) not in (None, env) for x in leaves(node.meta.get("val"))):
            self.bindings[node] = {}
        elif is_bound and not compat.is_rebound(env, node, value):
            rebind_unbacked(env, node, value)
        found = compute_unbacked_bindings(env, value) or {}
        # A symbol that a subgraph has tied to an earlier one is bound where that one was.
        if found and (is_bound or not found.keys() <= env.unbacked_renamings.keys()):
            self.bindings[node] = found

    def _input(self, node: Node, inputs: Iterator[Any]) -> Any:
        if str(node.target).startswith("*"):
            return list(inputs)
        value = next(inputs, DECLINED)
        if value is DECLINED and not node.args:
            raise TypeError(f"annotate got no input for the placeholder {node.name}")
        return node.args[0] if value is DECLINED else value

    def _call(self, node: Node) -> Any:
        target, look_up = node.target, self.values.__getitem__
        args, kwargs = map_arg(node.args, look_up), map_arg(node.kwargs, look_up) if node.kwargs else {}
        is_trained = bool(self.trained) and not self.trained.isdisjoint(node.all_input_nodes)
        if is_trained and target is not _DETACH:
            self.trained.add(node)
        if type(target) is compat.OpOverload:
            traits = traits_of(target)
            if traits and compat.lone_fake_mode() is not None:
                if is_trained and traits.is_composite and not traits.writes:
                    value = self._call_as_in_training(traits, node, kwargs)
                else:
                    value = answer_directly(self.mode, traits, args, kwargs, has_history=False)
                if value is not DECLINED:
                    return value
        if node.op == "call_function":
            return target(*args, **kwargs)  # type: ignore[operator]
        if node.op == "output":
            return args[0]
        self.interpreter = self.interpreter or Interpreter(self.module, garbage_collect_values=False)
        return self.fake(getattr(self.interpreter, node.op)(target, args, kwargs))

    def _call_as_in_training(self, traits: OpTraits, node: Node, kwargs: Any) -> Any:
        def look_up(source: Node) -> Any:
            value = self.values[source]
            is_real = state_of(value) is not None and (value.dtype.is_floating_point or value.dtype.is_complex)
            if not is_real or value.requires_grad or source not in self.trained or not traits.heeds_grad:
                return value
            return compat.snapshot(self.mode, value).requires_grad_()

        return answer_directly(self.mode, traits, map_arg(node.args, look_up), kwargs, has_history=False)

    def _record(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return snapshot_fake(self.fake(value))
        return value if isinstance(value, _NUMBERS) else None


_DETACH = torch.ops.aten.detach.default


def _may_reshape_in_place(node: Node) -> bool:
    target: Any = node.target
    if type(target) is compat.OpOverload:
        traits = traits_of(target)
        return bool(schema_of(target).is_mutable) if traits is None else traits.is_inplace_view or traits.has_outs
    if node.op != "call_function":
        return node.op in ("call_method", "call_module")
    is_operator = getattr(target, "__module__", None) == operator.getitem.__module__
    return not is_operator and not isinstance(target, HigherOrderOperator)
