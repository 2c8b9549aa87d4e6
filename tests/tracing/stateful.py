"""Seeded programs with Python state, hooks, closed-over views and caught errors.

A program is a list of pieces. Each piece builds its own state, and gives a step from a tensor (B, S) to a tensor.
"""

import contextlib
import copy
import dataclasses
import random
from collections import OrderedDict, deque
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

PIECES = []
piece = lambda build: PIECES.append(build) or build  # noqa: E731


def narrowed(x, n):
    """It fails unless there are `n` columns."""
    return x.narrow(1, 0, n)


@dataclasses.dataclass(slots=True)
class Slotted:
    n: int


@piece
def counter(r):
    start, kind = r.randrange(4), r.randrange(7)
    box = [{"n": start}, [start], deque([start]), np.array([start])][kind % 4]
    owner = [SimpleNamespace(n=start), Slotted(start), type("Counted", (), {"n": start})][kind % 3]
    key = "n" if kind == 0 else 0

    def in_container(x):
        box[key] += 1
        return narrowed(x, int(box[key]))

    def in_attribute(x):
        owner.n += 1
        return narrowed(x, owner.n)

    return in_container if kind < 4 else in_attribute


@piece
def first_call(r):
    is_first, n, has_bug = True, r.randrange(1, 4), r.random() < 0.5

    def step(x):
        nonlocal is_first
        was_first, is_first = is_first, False
        return x.reshape(-1, n) if was_first == has_bug else x

    return step


@piece
def growing_cache(r):
    cache = [torch.ones(1, r.randrange(1, 3))] * r.randrange(2)

    def step(x):
        cache.append(x[:1].detach())
        return torch.cat(cache, 1).expand(x.shape[0], -1)

    return step


@piece
def least_recently_used(r):
    widths = OrderedDict((n, n) for n in r.sample(range(1, 5), 3))

    def step(x):
        widths.move_to_end(n := next(iter(widths)))
        return narrowed(x, n)

    return step


@piece
def schedule(r):
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], r.choice([1.0, 2.0, 4.0]))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 2)

    def step(x):
        width = int(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
        return narrowed(x, width)

    return step


@piece
def hooked_weight(r):
    weight, width, kind = nn.Parameter(torch.ones(3)), r.choice([1, 3, 3, 2]), r.randrange(3)
    masks = {weight: torch.ones(width)}
    weight.mask = masks[weight]
    if kind == 0:
        weight.register_hook(lambda g: g * weight.mask)
    elif kind == 1:
        weight.register_post_accumulate_grad_hook(lambda p: p.grad.mul_(masks[p]) is None or None)

    class Masked(torch.autograd.Function):
        @staticmethod
        def forward(ctx, w):
            ctx.save_for_backward(w)
            return w * 2

        @staticmethod
        def backward(ctx, g):
            (w,) = ctx.saved_tensors
            return g * masks[w] * w.mask

    def step(x):
        ((Masked.apply(weight) if kind == 2 else weight).sum() * x.detach()).sum().backward()
        return x

    return step


@piece
def views_of_a_buffer(r):
    flat = torch.zeros(8)
    read = r.choice([flat, flat[:4], flat.detach()[2:6]])
    written = r.choice([flat[4:], flat.data, flat.detach(), flat.clone(), flat.data[:2]])

    def step(x):
        loss = (x.detach().requires_grad_()[..., None] * read).sum()
        written.add_(1)
        loss.backward()
        return x

    return step


@piece
def values_through_a_view(r):
    lengths = torch.tensor([1, 1, 1])
    part, at, more = r.choice([lengths[1:], lengths.data[:2], lengths.clone()]), r.randrange(3), r.randrange(3)

    def step(x):
        part.add_(more)
        return narrowed(x, int(lengths[at]))

    return step


@piece
def copied(r):
    weight = nn.Parameter(torch.ones(2, 3))
    held = r.choice([weight, weight * 2, weight.detach()[:, 1:], weight.t()])
    return lambda x: x + copy.deepcopy(held).view(-1).sum().detach()


@piece
def same_tensor(r):
    table = torch.ones(2, dtype=r.choice([torch.float32, torch.float64]))
    return lambda x: x if table.float() is table else narrowed(x, 2)


@piece
def caught(r):
    n, kind, caught_class = r.randrange(2, 4), r.randrange(3), r.choice([RuntimeError, RuntimeError, IndexError])

    def step(x):
        if kind == 0:
            with contextlib.suppress(caught_class):
                x = x.reshape(-1, n)
            return x
        if kind == 1:
            try:
                return x[:, n][:, None]
            except caught_class:
                return x
        try:
            x = narrowed(x, n)
        except caught_class:
            x = torch.cat([x, x], 1)
        finally:
            x = x.contiguous()
        return x

    return step


@piece
def switch(r):
    is_on = r.random() < 0.5

    def step(x):
        was_on, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, is_on
        return narrowed(x, 2) if was_on else x

    return step


def build(seed):
    """A new copy of that seed's program."""
    r = random.Random(seed)
    steps = [each(r) for each in r.choices(PIECES, k=r.randrange(1, 4))]
    steps += steps[:1] * (r.random() < 0.2)

    def program(x):
        for step in steps:
            x = step(x)
        return x

    return program
