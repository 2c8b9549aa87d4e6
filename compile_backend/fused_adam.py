"""Replaces a graph that is a step of Adam or AdamW by eager's fused kernel."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from compile_backend import routes
from compile_backend.updates import Term, Updates
from meta_kernels import TensorSpec
from meta_kernels.compat import dynamo as compat

_NUMBERS = (int, float)
# In half precision the unfused step rounds after each op, which loses a decay of 0.999 whole. The kernel does not.
_DTYPES = (torch.float32, torch.float64)


class Tensors(NamedTuple):
    """What the step of one parameter reads, in the order of the kernel's arguments."""

    param: Node
    grad: Node
    exp_avg: Node
    exp_avg_sq: Node
    max_exp_avg_sq: Node | None
    step: Node


class Settings(NamedTuple):
    """A number that may change between calls is the node of a 0-dim tensor."""

    lr: float | Node
    beta1: float | Node
    beta2: float | Node
    eps: float | Node
    weight_decay: float | Node
    amsgrad: bool
    maximize: bool
    is_decoupled: bool


def fused_adam(updates: Updates) -> tuple[Graph, list[str]] | None:
    """The new graph and a line on each of its kernels. None unless such steps are all that the graph does."""
    kernels: dict[tuple[Settings, TensorSpec], list[Tensors]] = defaultdict(list)
    written, read = [], set()
    for param in updates.written:
        if found := _step_of(param, updates):
            tensors, settings = found
            spec = updates.inputs[param].spec
            kernels[settings, TensorSpec((), spec.dtype, spec.device)].append(tensors)
            written += [x for x in (param, *tensors[2:]) if x is not None]
            read |= {tensors.grad, *settings}
    is_whole = len(written) == len(updates.written) and set(written) == updates.written.keys()
    if not kernels or not is_whole or not read.isdisjoint(written):
        return None

    graph = Graph()
    new = {node: graph.node_copy(node) for node in updates.inputs}
    steps: dict[torch.device, list[Node]] = defaultdict(list)
    for (_, kind), members in kernels.items():
        steps[kind.device] += [new[member.step] for member in members]
    for counters in steps.values():
        graph.call_function(compat.foreach("add_"), (counters, 1))
    lines = []
    for (settings, kind), members in kernels.items():
        lists = tuple([new[x] for x in column if x is not None] for column in zip(*members, strict=True))
        options = settings._asdict()
        for name, value in options.items():
            if isinstance(value, Node):
                options[name] = new[value] if name == "lr" else graph.call_method("item", (new[value],))
        kernel = compat.fused("adamw_" if options.pop("is_decoupled") else "adam_")
        graph.call_function(kernel, lists, options)
        dtype = str(kind.dtype).removeprefix("torch.")
        lines.append(f"{kernel.__name__} updates {len(members)} parameters, {dtype} on {kind.device}")
    # The fused kernel does not tell autograd what it wrote.
    graph.call_function(torch.autograd.graph.increment_version, ([new[x] for x in written],))
    graph.output(())
    return graph, lines


def _step_of(param: Node, updates: Updates) -> tuple[Tensors, Settings] | None:
    match updates.written[param].term:
        case ("addcdiv", decayed, mean, denominator, 1) if parts := _parts_of(denominator):
            largest, eps, lr, (_, beta1, count), (_, beta2, same_count) = parts
        case _:
            return None
    maximum: Node | None
    match largest:
        case ("maximum", Node() as maximum, square) | ("copy", _, ("maximum", Node() as maximum, square)):
            pass
        case square:
            maximum = None
    match _closed(mean), _closed(square), count:
        case (
            ("lerp", Node() as exp_avg, gradient, weight),
            ("addcmul", ("mul", Node() as exp_avg_sq, decay), left, right, share),
            ("add", Node() as step, 1, 1),
        ) if left == right == gradient and count == same_count and decay == beta2:
            pass
        case _:
            return None
    inner, decoupled = _gradient_of(gradient, param), _decay_of(decayed, param, lr)
    if inner is None or decoupled is None or not _is_rest(weight, beta1) or not _is_rest(share, beta2):
        return None
    grad, maximize, coupled = inner
    tensors = Tensors(param, grad, exp_avg, exp_avg_sq, maximum, step)
    settings = Settings(lr, beta1, beta2, eps, coupled or decoupled, maximum is not None, maximize, bool(decoupled))
    final = {exp_avg: mean, exp_avg_sq: square, step: count} | ({maximum: largest} if maximum else {})
    if (coupled and decoupled) or any(updates.inputs[x].term != term for x, term in final.items()):
        return None
    return (tensors, settings) if _suit_kernel(tensors, settings, updates) else None


def _closed(term: Term) -> Term:
    """In torch 2.11, Dynamo opens these three ops into products and sums."""
    match term:
        case ("add", x, ("mul", ("sub", end, start, 1), weight), 1) if start == x:
            return "lerp", x, end, weight
        case ("add", x, ("mul", ("mul", a, b), value), 1):
            return "addcmul", x, a, b, value
        case ("add", x, ("mul", y, alpha), 1):
            return "add", x, y, alpha
    return term


def _parts_of(denominator: Term) -> tuple[Term, ...] | None:
    """Of `(sqrt(v / (1 - b2**t)) + eps) / -(lr / (1 - b1**t))`: v, eps, lr and the two powers.

    torch writes it in one way for lists of tensors, and in another for a loop.
    """
    match denominator:
        case (
            "div",
            ("add", ("div", ("sqrt", v), ("sqrt", ("neg", ("sub", ("pow", _, _) as second, 1, 1)))), eps, 1),
            ("reciprocal", ("div", ("sub", ("pow", _, _) as first, 1, 1), lr)),
        ):
            return v, eps, lr, first, second
        case (
            "add",
            ("div", ("sqrt", v), ("mul", ("sqrt", ("sub", 1, ("pow", _, _) as second, 1)), step_size)),
            ("div", eps, ("neg", ("div", lr, ("sub", 1, ("pow", _, _) as first, 1))) as same_step_size),
            1,
        ) if step_size == same_step_size:
            return v, eps, lr, first, second
    return None


def _gradient_of(term: Term, param: Node) -> tuple[Node, bool, Term] | None:
    """The gradient, whether it is negated, and the weight decay that is added to it."""
    decay = 0.0
    match _closed(term):
        case ("add", rest, decayed, alpha) if decayed is param:
            term, decay = rest, alpha
    match term:
        case ("neg", Node() as grad):
            return grad, True, decay
    return (term, False, decay) if isinstance(term, Node) else None


def _decay_of(term: Term, param: Node, lr: Term) -> Term | None:
    """The weight decay in `param * (1 - lr * weight_decay)`."""
    match term:
        case ("mul", x, ("sub", 1, ("mul", rate, decay), 1)) if x is param and rate == lr:
            return decay
        case ("mul", x, float(factor)) if x is param and type(lr) in _NUMBERS and (lr or factor == 1):
            return lr and (1 - factor) / lr
    return 0.0 if term is param else None


def _is_rest(weight: Term, beta: Term) -> bool:
    if type(weight) in _NUMBERS and type(beta) in _NUMBERS:
        return math.isclose(weight, 1 - beta, rel_tol=1e-12)
    return bool(weight == ("sub", 1, beta, 1))


def _suit_kernel(tensors: Tensors, settings: Settings, updates: Updates) -> bool:
    """It walks the memory of all the tensors side by side, and reads the count and a GPU's rate as float32."""
    *alike, step = specs = [updates.inputs[x].spec for x in tensors if x is not None]
    param = specs[0]
    if not all(isinstance(x, TensorSpec) and x.device == param.device and not x.is_neg for x in specs):
        return False
    if any((x.shape, x.stride, x.dtype) != (param.shape, param.stride, param.dtype) for x in alike):
        return False
    rate, *others = [updates.inputs[x].spec if isinstance(x, Node) else x for x in settings]
    is_beside = isinstance(rate, TensorSpec) and (rate.shape, rate.dtype, rate.device) == ((), step.dtype, step.device)
    if not all(map(_is_on_host, others)) or not (is_beside or _is_on_host(rate)):
        return False
    return not step.shape and step.dtype is torch.float32 and param.dtype in _DTYPES and routes.is_dense(param)


def _is_on_host(setting: Any) -> bool:
    if isinstance(setting, TensorSpec):
        return not setting.shape and setting.dtype.is_floating_point and setting.device.type == "cpu"
    return isinstance(setting, _NUMBERS)
