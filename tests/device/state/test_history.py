"""What a program can ask of a real tensor, its stand-in answers alike."""

import copy

import pytest
import torch
from torch import nn

from meta_kernels import ShapeError, UnsupportedOp, trace
from symbolic import dims
from tests.harness import T

(B,) = dims("B")


@pytest.mark.parametrize(
    "ask",
    [
        lambda x: x._version,
        lambda x: x[1:]._version,
        lambda x: id(x._base),
        lambda x: id(x[1:]._base),
        lambda x: x.is_shared(),
        lambda x: type(x.grad_fn).__name__,
    ],
)
def test_a_question_has_eagers_answer(ask):
    written = torch.ones(4).add_(1).share_memory_()
    for tensor in (written, torch.ones(6).add_(1)[2:], nn.Parameter(torch.ones(4)) + 1):
        assert trace(lambda tensor=tensor: ask(tensor)).outputs == ask(tensor)


def test_an_address_that_was_kept_is_met_again():
    weight, other = torch.ones(4), torch.ones(4)
    names = {weight[1:].data_ptr(): "tail"}
    assert trace(lambda: (names[weight[1:].data_ptr()], other.data_ptr() in names)).outputs == ("tail", False)
    assert trace(lambda: other.data_ptr()).outputs != other.data_ptr()


def test_a_gradient_that_is_held_keeps_its_identity():
    weight = nn.Parameter(torch.ones(4))
    weight.grad = held = torch.zeros(4)

    def step(x):
        (x * weight).sum().backward()
        return weight.grad is held, held._version

    assert trace(step, T(B, 4)).outputs == (True, 1)
    assert weight.grad is held and not held.any()


def test_a_gradient_is_retained():
    hidden = nn.Parameter(torch.ones(4)) + 1
    hidden.retain_grad()
    assert trace(lambda x: ((x * hidden).sum().backward(), hidden.grad), T(B, 4)).outputs[1].shape == (4,)
    assert hidden.grad is None


def test_hooks_on_the_accumulator_run():
    weight, seen = nn.Parameter(torch.ones(4)), []
    node = weight.expand_as(weight).grad_fn.next_functions[0][0]
    node.register_prehook(lambda gradients: seen.append(gradients[0].shape))
    node.register_hook(lambda inputs, outputs: setattr(weight, "grad", None))

    def step(x):
        (x * weight).sum().backward()
        return weight.grad, len(seen)

    assert trace(step, T(B, 4)).outputs == step(torch.ones(2, 4)) == (None, 1)


def test_a_write_to_an_earlier_view_with_a_graph():
    weight = nn.Parameter(torch.ones(8))
    of_leaf, of_result = weight[:4], (weight + 1)[:4]
    with pytest.raises(ShapeError, match="written in place"):
        trace(lambda: of_leaf.mul_(2))
    with pytest.raises(UnsupportedOp, match="make the view inside"):
        trace(lambda: of_result.mul_(2))
    assert trace(torch.no_grad()(lambda: of_leaf.mul_(2).shape)).outputs == (4,)


def test_deep_copies_of_views_share_a_storage():
    def copies(x):
        whole, tail = copy.deepcopy((x, x[1:]))
        return tail, tail.add_(1)._version == whole._version

    tail, is_counted_together = trace(copies, T(B, 4)).outputs
    assert (tail.storage_offset, is_counted_together) == (4, copies(torch.ones(3, 4))[1])


def test_a_shallow_copy_counts_its_own_writes():
    def written(x):
        return copy.copy(x).add_(1).shape, x._version

    assert trace(written, T(4)).outputs == written(torch.ones(4))
