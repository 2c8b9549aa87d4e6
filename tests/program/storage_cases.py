"""Programs whose outcome depends on what shares memory. Each takes float32[B, S, 4]."""

import torch
import torch.nn.functional as F
from torch import nn

CASES = {}
LAYER = nn.Linear(4, 2)


def case(program):
    CASES[program.__name__] = program
    return program


def leaf(x):
    return x.detach().requires_grad_()


def in_inference(x):
    with torch.inference_mode():
        return x * 2


@case
def shifted(x):
    x[:, 1:] = x[:, :-1]
    return x


@case
def shifted_over_the_batch(x):
    x[:-1] += x[1:]
    return x


@case
def less_its_first_row(x):
    return x.sub_(x[:, :1])


@case
def plus_its_transpose(x):
    y = x @ x.mT
    return y.add_(y.mT)


@case
def plus_a_copy_of_its_transpose(x):
    y = x[0] @ x[0].mT
    return y.add_(y.mT.contiguous())


@case
def permuted_onto_itself(x):
    x[torch.arange(x.shape[0]).flip(0)] = x
    return x


@case
def first_row_copied_by_index(x):
    return x.index_copy_(1, torch.tensor([0]), x[:, :1])


@case
def joined_into_its_part(x):
    return torch.cat([x[:, :1], x[:, 1:]], 1, out=x)


@case
def foreach_on_shifted_rows(x):
    torch._foreach_add_([x[0, 1:]], [x[0, :-1]])
    return x


@case
def written_through_an_expansion(x):
    return x[:1].expand_as(x).add_(1)


@case
def expansion_copied_then_written(x):
    return x[:, :1].expand(-1, x.shape[1], -1).contiguous().add_(x)


@case
def empty_expansion_written(x):
    return x[:1].expand_as(x)[:, 3:].relu_()


@case
def contiguous_at_size_one(x):
    w = leaf(x)
    w.sigmoid().transpose(0, 1).contiguous().add_(1).sum().backward()
    return w.grad


@case
def reshape_at_size_one(x):
    w = leaf(x)
    w.exp().transpose(0, 1).reshape(-1, 4).mul_(2).sum().backward()
    return w.grad


@case
def flattened_leaf_written(x):
    return leaf(x)[:, :1].flatten().zero_()


@case
def source_written_after_its_copy_is_saved(x):
    w, y = leaf(x), x.clone()
    z = w.transpose(0, 1) * y.transpose(0, 1).contiguous()
    y.zero_()
    z.sum().backward()
    return w.grad


@case
def index_written_through_a_spared_copy(x):
    index = torch.zeros(x.shape[:2], dtype=torch.long)
    index.t().contiguous().add_(9)
    return F.embedding(index, torch.ones(8, 2))


@case
def inference_tensor_at_size_one(x):
    return in_inference(x).transpose(0, 1).contiguous().add_(1)


@case
def view_of_an_inference_tensor(x):
    return in_inference(x)[0].add_(1)


@case
def inference_tensor_saved(x):
    return (leaf(x)[0] * in_inference(x)[0]).detach()


@case
def inference_tensor_saved_at_size_one(x):
    return LAYER(in_inference(x).transpose(0, 1).reshape(-1, 4))


@case
def inference_tensor_in_foreach(x):
    torch._foreach_mul_([in_inference(x)], 2)
    return x


@case
def view_made_in_inference(x):
    with torch.inference_mode():
        y = x[0]
    return y.add_(1)


@case
def layer_first_used_in_inference(x):
    with torch.inference_mode():
        LAYER(x)
    return torch.autograd.grad(LAYER(w := leaf(x)).sum(), w)[0]


@case
def view_reshaped_in_place(x):
    w = leaf(x)
    (w * 2).view(x.shape).unsqueeze_(1).relu_().sum().backward()
    return w.grad


@case
def view_transposed_in_place(x):
    w = leaf(x)
    y = (w * 2)[0].t_()
    y.mul_(torch.ones(4, 1))
    y.sum().backward()
    return w.grad, y.detach()


@case
def strided_past_the_end(x):
    return torch.ones(10).as_strided((x.shape[1], 2), (1, 1))


@case
def strided_from_a_slice(x):
    return x[:, 1:].as_strided((8,), (1,))


@case
def strided_windows(x):
    return x.as_strided((x.shape[0], x.shape[1] - 1, 8), (4 * x.shape[1], 4, 1))


@case
def strided_after_a_resize(x):
    return torch.ones(2).resize_(x.shape[1]).as_strided((3,), (1,))


@case
def foreach_between_two_backwards(x):
    maker, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    score = critic(maker(x)).mean()
    score.backward(retain_graph=True)
    torch.optim.SGD(critic.parameters(), foreach=True).step()
    (-score).backward()
    return x


@case
def fused_between_two_backwards(x):
    maker, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    score = critic(maker(x)).mean()
    score.backward(retain_graph=True)
    torch.optim.Adam(critic.parameters(), fused=True).step()
    (-score).backward()
    return x


def recurrent(kind, change):
    def program(x):
        layer = kind(4, 4, batch_first=True)
        y = layer(x)[0]
        total = y.sum()
        with torch.no_grad():
            change(layer, y).add_(1)
        total.backward()
        return y.detach()

    return program


CASES["recurrent_weight_changed"] = recurrent(nn.GRU, lambda layer, y: layer.weight_hh_l0)
CASES["recurrent_bias_changed"] = recurrent(nn.GRU, lambda layer, y: layer.bias_hh_l0)
CASES["recurrent_output_changed"] = recurrent(nn.RNN, lambda layer, y: y)
CASES["lstm_weight_changed"] = recurrent(nn.LSTM, lambda layer, y: layer.weight_ih_l0)


@case
def recurrent_input_from_inference(x):
    return nn.GRU(4, 4)(in_inference(x))[0]


@case
def recurrent_backward_twice(x):
    total = nn.GRU(4, 4)(x)[0].sum()
    total.backward()
    total.backward()
    return x


@case
def running_product_changed(x):
    w = leaf(x)
    w.cumprod(1).add_(1).sum().backward()
    return w.grad


@case
def gradient_through_either_broadcast(x):
    w = leaf(x[:, 0, 0])
    (w * x[0, :, 0]).sum().backward()
    return w.grad


@case
def differences_of_nothing(x):
    return x[:, 1:].diff(dim=1).diff(dim=1)


@case
def gradient_of_differences(x):
    w = leaf(x)
    w[:, 1:].diff(n=2, dim=1).sum().backward()
    return w.grad


@case
def convolution_of_no_channels(x):
    return F.conv1d(x[:, 1:], torch.ones(3, x.shape[1] - 1, 2))
