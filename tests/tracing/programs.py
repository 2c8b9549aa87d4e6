"""Small programs, as users write them. Each takes a float32 [B, S, 8] tensor, on either device."""

import copy
import io
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.autograd import forward_ad
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, stack_module_state, vjp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations, parametrize, prune, rnn

PROGRAMS = {}


def _logs(x):
    print(f"{x.sum().item():.3f} {x.shape[0]:d}", math.isnan(x.sum().item()))
    return x


def program(fn):
    PROGRAMS[fn.__name__] = fn
    return fn


def mlp(x):
    return nn.Sequential(nn.Linear(8, 6), nn.GELU(), nn.LayerNorm(6), nn.Linear(6, 4)).to(x.device)


def ids(x):
    return x.new_zeros(x.shape[:2], dtype=torch.int64)


def attend(x):
    heads = x.unflatten(2, (2, 4)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads)


def checked(x):
    assert not x.isnan().any(), f"{x} has a NaN"
    assert torch.equal(x, x) and torch.allclose(x, x)
    if x.min().item() < 0 or not math.isfinite(x.sum().item()):
        raise ValueError("bad values")
    return x


def with_gradients(model, *inputs):
    output = model(*inputs)
    output = output[0] if isinstance(output, tuple) else output
    output.float().sum().backward()
    return output, [parameter.grad for parameter in model.parameters()]


# Sizes as numbers.
PROGRAMS |= {
    "linspace": lambda x: torch.linspace(0, 1, x.shape[1], device=x.device),
    "linspace_to_a_size": lambda x: torch.linspace(0, x.shape[1] - 1, steps=x.shape[0], device=x.device),
    "logspace": lambda x: torch.logspace(0, 1, x.shape[1] + 1),
    "windows": lambda x: (torch.hann_window(x.shape[1]), torch.hamming_window(x.shape[1], periodic=False)),
    "triangle_indices": lambda x: torch.triu_indices(x.shape[1], x.shape[1], 1),
    "eye_and_randperm": lambda x: (torch.eye(x.shape[1], x.shape[0]), torch.randperm(x.shape[1])),
    "randint_below_a_size": lambda x: torch.randint(0, x.shape[1], (x.shape[0], 2), device=x.device),
    "frequencies": lambda x: (torch.fft.fftfreq(x.shape[1]), torch.fft.rfftfreq(2 * x.shape[1])),
    "arange_with_a_float_step": lambda x: torch.arange(0, x.shape[1], 0.5),
    "arange_backwards": lambda x: torch.arange(x.shape[1] - 1, -1, -1),
    "full_of_a_size": lambda x: (torch.full((2,), x.shape[1]), torch.full_like(x, x.shape[1] / 2)),
    "size_numel": lambda x: x.reshape(x.shape[:-1].numel(), -1),
    "math_prod": lambda x: x.reshape(math.prod(x.shape[:-1]), -1),
    "numpy_prod": lambda x: x.reshape(np.prod(x.shape[:-1]), -1),
    "divmod": lambda x: x.new_zeros(divmod(x.shape[1], 3)),
    "sym_min_and_max": lambda x: x[:, : torch.sym_min(x.shape[1], 5)].new_ones(torch.sym_max(x.shape[0], 2)),
    "pad_to_a_multiple": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 4)).unflatten(1, (-1, 4)),
    "pad_heads_to_a_multiple": lambda x: F.pad(x.transpose(0, 1), (0, 0, 0, -x.shape[0] % 4)) @ x.new_ones(8, 2),
    "size_in_a_string": lambda x: (f"{x.shape} {x.size(1)} {x}", x)[1],
    "nbytes": lambda x: x.new_zeros(x.nbytes // x.element_size() + x.nelement()),
    "diagonal_at_a_size": lambda x: x.new_ones(x.shape[1], x.shape[1] + 3).triu(x.shape[1] - 2),
    "roll_by_a_size": lambda x: x.roll(x.shape[1] // 2, 1),
    "topk_of_a_size": lambda x: x.topk((x.shape[1] + 1) // 2, 1),
    "kthvalue_of_a_size": lambda x: x.kthvalue(x.shape[1], 1),
    "one_hot_of_a_size": lambda x: F.one_hot(ids(x), x.shape[1]),
    "multinomial_of_a_size": lambda x: x.flatten(0, 1).multinomial(x.shape[1], replacement=True),
    "pool_over_the_length": lambda x: (F.avg_pool1d(x.mT, x.shape[1]), F.max_pool1d(x.mT, x.size(1))),
    "pool_over_the_image": lambda x: F.avg_pool2d(x[None].permute(0, 3, 1, 2).contiguous(), x.shape[:2]),
    "adaptive_pool_to_a_size": lambda x: F.adaptive_avg_pool1d(x, x.shape[1]),
    "interpolate_to_a_size": lambda x: F.interpolate(x[:, None], size=(2 * x.shape[1], 5), mode="bilinear"),
    "layer_norm_over_a_size": lambda x: F.layer_norm(x, x.shape[1:]),
    "fft_of_a_size": lambda x: torch.fft.irfft(torch.fft.rfft(x, 2 * x.shape[1], 1), 2 * x.shape[1], 1).contiguous(),
    "split_at_a_size": lambda x: torch.cat([x, x, x], 1).split([x.shape[1], 2 * x.shape[1]], 1),
    "split_by_a_size": lambda x: torch.cat([x, x], 1).split(x.shape[1], 1),
    "chunk_a_multiple": lambda x: torch.cat([x, x], 1).chunk(2, 1),
    "unfold_by_a_size": lambda x: x.flatten(1).unfold(1, x.shape[1], x.shape[1]),
    "repeat_interleave_by_a_size": lambda x: x.repeat_interleave(x.shape[1], 0),
    "clamp_to_a_size": lambda x: (ids(x).clamp(max=x.shape[1] - 1), ids(x) % x.shape[1], x.shape[1] - ids(x)),
    "fill_with_a_size": lambda x: ids(x).masked_fill(ids(x) < 0, x.shape[1]).scatter(1, ids(x), x.shape[1]),
    "where_with_a_size": lambda x: torch.where(ids(x) > 0, x.shape[1], 0),
    "attention_scaled_by_a_size": lambda x: F.scaled_dot_product_attention(x, x, x, scale=x.shape[1] ** -0.5),
    "attention_by_a_chosen_kernel": lambda x: [attend(x), sdpa_kernel(SDPBackend.MATH)(attend)(x), attend(x)],
    "normal_with_a_size_for_std": lambda x: torch.empty_like(x).normal_(0, x.shape[1] ** -0.5),
    "fold_to_a_size": lambda x: F.fold(F.unfold(x[:, None], (1, 2)), x.shape[1:], (1, 2)),
    "affine_grid": lambda x: F.affine_grid(x.new_ones(x.shape[0], 2, 3), [x.shape[0], 1, *x.shape[1:]], False),
    "histogram_of_a_size": lambda x: torch.histc(x, x.shape[1]),
    "vander_and_diag": lambda x: (torch.diag(x[0, :, 0]), torch.diag_embed(x.mT), torch.outer(x[0, :, 0], x[:, 0, 0])),
    "legacy_constructors": lambda x: (torch.Tensor(3, 2), torch.LongTensor([1, 2]), x.new(3, 2), x.new([1.0])),
    "legacy_constructors_of_a_size": lambda x: (
        x.new(x.shape[0], 2),
        x.new(x.size()),
        torch.FloatTensor(x.shape[1], 2),
    ),
    "from_numpy": lambda x: x * torch.from_numpy(np.ones(8, np.float32)).to(x.device) * np.float32(2),
    "tensor_of_a_shape": lambda x: torch.tensor(x.shape, device=x.device).prod(),
    "tensor_of_tensors": lambda x: torch.tensor([x.sum(), x.mean()]),
    "variable": lambda x: torch.autograd.Variable(x.data, requires_grad=True) * 2,
}

# Dtypes, strides and indexing.
PROGRAMS |= {
    "weak_promotion": lambda x: (x.half() * x.sum(), ids(x) / 2, ids(x) * 0.5, ids(x).bool() + 1, x.half() * 1j),
    "result_type": lambda x: x.to(torch.result_type(ids(x), 1.0)).to(torch.promote_types(x.dtype, torch.half)),
    "integer_reductions": lambda x: (ids(x).int().sum(1), ids(x).bool().cumsum(1), ids(x).byte().any(1)),
    "view_as_another_dtype": lambda x: (x.view(torch.uint8), x.view(torch.float64), x.view(torch.complex64).real),
    "float8": lambda x: x.to(torch.float8_e4m3fn).mT.contiguous().float(),
    "rotary_by_complex": lambda x: torch.view_as_real(
        torch.view_as_complex(x.unflatten(2, (-1, 2))) * torch.polar(x[..., :4], x[..., 4:]).conj()
    ).flatten(2),
    "indices_apart": lambda x: x[torch.arange(x.shape[0]), :, ids(x)[:, 0]],
    "last_token": lambda x: x[torch.arange(x.shape[0], device=x.device), ids(x).sum(1)],
    "assignment_through_a_mask": lambda x: (y := x.clone(), y.__setitem__(y > 0, 0), y.__setitem__((..., 0), 1))[0],
    "assignment_at_a_size": lambda x: (y := x.clone(), y.__setitem__((slice(None), x.shape[1] - 1), x[:, 0]))[0],
    "slice_to_a_tensor": lambda x: x[:, :, : torch.tensor(3)],
    "negative_slices": lambda x: (x[:, -3:].clone(), x[:, :-1].clone(), x[:, 1::2].clone()),
    "index_by_numpy": lambda x: (x[..., np.array([0, 2])], x[..., np.int64(1)]),
    "index_by_bools": lambda x: (x[True], x[..., [True, False] * 4]),
    "iterate_a_fixed_dimension": lambda x: torch.stack([part * 2 for part in x.permute(2, 0, 1)], -1),
    "reversed": lambda x: reversed(x),
    "in_place_metadata": lambda x: x.clone().transpose_(0, 1).unsqueeze_(0).squeeze_(0),
    "resize": lambda x: (x.new_empty(0).resize_(x.shape[1], 3), x.new_empty(0).resize_as_(x)),
    "set": lambda x: x.new_empty(0).set_(x),
    "as_strided_by_its_own_strides": lambda x: x.as_strided((*x.shape[:2], 4), (*x.stride()[:2], 2)),
    "out_arguments": lambda x: torch.max(x, 1, out=(x.new_empty(0), ids(x).new_empty(0))),
    "matmul_out": lambda x: torch.matmul(x, x.mT, out=x.new_empty(0)),
    "selected_rows": lambda x: F.linear(x[x.sum(-1) > 0], x.new_ones(3, 8)).softmax(-1).mean(0),
    "selected_and_put_back": lambda x: x.masked_scatter(x > 0, x[x > 0] * 2),
    "where_as_indices": lambda x: x[torch.where(x.sum(-1) > 0)].sum(0),
    "unique": lambda x: ids(x).unique(return_inverse=True)[1],
    "item_as_a_scalar": lambda x: x / x.abs().max().item() + x.argmax().item(),
    "tolist_as_split_sizes": lambda x: torch.cat(x.split((ids(x).new_ones(2) * 4).tolist(), 2), 2),
    "storage": lambda x: (x.untyped_storage().data_ptr() == x[0].untyped_storage().data_ptr(), x._base, x.is_leaf),
    "properties": lambda x: (x.is_cpu == (x.device.type == "cpu"), x.layout, x.is_sparse, x.itemsize, x.is_complex()),
    "shallow_copy": lambda x: copy.copy(x) + 1,
    "dim_order": lambda x: x.new_ones(2, 3).t().dim_order(),
    "distributions": lambda x: (
        torch.distributions.Normal(x, x.exp()).rsample(),
        torch.distributions.Categorical(logits=x).log_prob(ids(x)),
        torch.distributions.Categorical(logits=x).sample(),
        torch.distributions.MultivariateNormal(x, torch.eye(8, device=x.device)).entropy().contiguous(),
    ),
    "assertions_on_values": lambda x: checked(x),
    "logging": _logs,
    "slice_to_a_value": lambda x: (x[:, : ids(x).max()].sum(1), x.narrow(2, ids(x).min(), 2).sum(2)),
    "narrow_at_a_size": lambda x: x.narrow(1, x.shape[1] - 1, 1).clone(),
    "shifted_loss": lambda x: grad(lambda y: y.square().sum())(x[:, :-1] * 2),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x, hard=True),
    "gaussian_loss": lambda x: F.gaussian_nll_loss(x, x, x.exp()),
    "pad_sequence": lambda x: rnn.pad_sequence([x[0], torch.cat([x[0], x[0]])], batch_first=True),
    "inference_mode": lambda x: torch.inference_mode()(lambda: mlp(x)(x).flatten(1).to(torch.half).chunk(1))(),
    "assertions": lambda x: (torch._assert(x.shape[2] == 8, "width"), torch._assert_async((x == x).all()), x)[2],
    "assert_close": lambda x: (torch.testing.assert_close(x, x + 0), x)[1],
    "apply_python": lambda x: x.cpu().clone().apply_(abs).map_(x.cpu(), max),
    "random_state": lambda x: (torch.manual_seed(0), torch.set_rng_state(torch.get_rng_state()), torch.rand_like(x))[2],
}

# Transforms and control flow.
PROGRAMS |= {
    "grad_of_linear": lambda x: grad(lambda y: F.linear(y, x.new_ones(3, 8), x.new_ones(3)).sum())(x),
    "grad_of_a_model": lambda x: grad(lambda y, model: model(y).square().mean())(x, mlp(x)),
    "vmap_of_a_model": lambda x: vmap(mlp(x))(x),
    "vmap_along_the_length": lambda x: vmap(torch.sum, 1)(x),
    "vmap_with_factories": lambda x: vmap(lambda row: row + torch.ones(row.shape, device=row.device))(x),
    "nested_vmap": lambda x: vmap(vmap(torch.outer))(x, x),
    "jvp_of_a_model": lambda x: jvp(mlp(x), (x,), (torch.ones_like(x),)),
    "jvp_with_numbers": lambda x: jvp(lambda y: (2 - y + 1.0) * 3 / 2 + 1 / y + y**2, (x,), (x,)),
    "grad_under_autocast": lambda x: grad(
        torch.autocast(x.device.type, torch.bfloat16)(lambda y: (y[0] @ y[0].t()).sum())
    )(x),
    "scan": lambda x: scan(lambda total, row: (total + row, total * 2), x[0].clone(), x),
    "map": lambda x: map_rows(lambda row: row @ row.t(), x),
    "constant_under_a_transform": lambda x: vmap(grad(lambda y: (y * torch.tensor([2.0], device=y.device)).sum()))(x),
    "vjp": lambda x: vjp(torch.sin, x)[1](x),
    "jacobians": lambda x: (vmap(jacrev(torch.sin))(x[0]).contiguous(), vmap(jacfwd(torch.sin))(x[0]).contiguous()),
    "hessian": lambda x: hessian(lambda w: (x @ w).sin().sum())(x[0, 0]),
    "cond": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "cond_on_a_size": lambda x: torch.cond(x.shape[1] > 4, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "while_loop": lambda x: torch.while_loop(lambda y: y.sum() < 0, lambda y: (y + 1,), (x,)),
    "compiled": lambda x: torch.compile(lambda y: y.sin() @ y.mT, backend="eager", fullgraph=True)(x),
    "compiled_module": lambda x: torch.compile(mlp(x), backend="eager")(x),
    "fx_module": lambda x: torch.fx.symbolic_trace(mlp(x))(x),
}


def to_script(x):
    return F.gelu(x) * 2 + x.mean(-1, keepdim=True)


if hasattr(torch.jit, "script"):  # torch 2.16 has no TorchScript
    SCRIPTED = torch.jit.script(to_script)
    PROGRAMS["scripted"] = lambda x: SCRIPTED(x)


@program
def cond_with_backward(x):
    x = x.clone().requires_grad_()
    torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y * 2, (x,)).sum().backward()
    return x.grad


@program
def per_sample_gradients(x):
    model = mlp(x)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return vmap(grad(lambda weights, row: functional_call(model, weights, (row,)).sum()), (None, 0))(weights, x)


@program
def ensemble(x):
    models = [mlp(x), mlp(x)]
    return vmap(lambda *state: functional_call(models[0], state, (x,)))(*stack_module_state(models))


@program
def dual_tensors(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(mlp(x)(forward_ad.make_dual(x, torch.ones_like(x))))


@program
def copied_and_loaded(x):
    model = mlp(x)
    twin = copy.deepcopy(model)
    twin.load_state_dict(model.state_dict())
    twin.load_state_dict(model.state_dict(), assign=True)
    return with_gradients(twin, x), list(twin.state_dict().values()), isinstance(twin[0].weight, nn.Parameter)


@program
def loaded_from_a_file(x):
    model = mlp(x)
    model.load_state_dict(torch.load(io.BytesIO(CHECKPOINT.getvalue()), map_location=x.device))
    return model(x)


torch.save(mlp(torch.ones(1)).state_dict(), CHECKPOINT := io.BytesIO())


@program
def weight_norm(x):
    return with_gradients(parametrizations.weight_norm(nn.Linear(8, 4, device=x.device)), x)


@program
def spectral_norm(x):
    return with_gradients(parametrizations.spectral_norm(nn.Linear(8, 4).to(x.device)), x)


@program
def old_weight_norms(x):
    layers = nn.utils.weight_norm(nn.Linear(8, 4)), nn.utils.spectral_norm(nn.Linear(4, 4))
    return with_gradients(nn.Sequential(*layers).to(x.device), x)


@program
def orthogonal(x):
    return with_gradients(parametrizations.orthogonal(nn.Linear(8, 8, device=x.device)), x)


@program
def parametrized_and_removed(x):
    layer = parametrize.register_parametrization(nn.Linear(8, 4, device=x.device), "weight", nn.Softplus())
    return layer(x), parametrize.remove_parametrizations(layer, "weight")(x)


@program
def pruned(x):
    return with_gradients(prune.l1_unstructured(nn.Linear(8, 4, device=x.device), "weight", 0.5), x)


@program
def initialisers(x):
    weight = x.new_empty(40, 30)
    inits = nn.init.xavier_uniform_, nn.init.kaiming_normal_, nn.init.orthogonal_, nn.init.eye_, nn.init.trunc_normal_
    return [init(weight) for init in inits], nn.init.dirac_(x.new_empty(4, 4, 3)), nn.init.sparse_(weight, 0.5)


@program
def lazy_modules(x):
    return with_gradients(nn.Sequential(nn.LazyLinear(4), nn.ReLU(), nn.LazyLinear(2)).to(x.device), x)


@program
def built_on_meta(x):
    with torch.device("meta"):
        model = nn.Linear(8, 4)
    return model.to_empty(device=x.device)(x), nn.utils.skip_init(nn.Linear, 8, 2, device=x.device)(x)


@program
def hooks(x):
    model, seen = mlp(x), []
    model[0].register_forward_hook(lambda module, args, output: output * 2)
    model[2].register_full_backward_hook(lambda module, before, after: seen.append(before[0] + 0))
    model[0].weight.register_hook(lambda g: g * torch.ones(8, device=g.device))
    model[0].bias.register_post_accumulate_grad_hook(lambda weight: seen.append(weight.grad.to(x.device)))
    hidden = model(x)
    hidden.retain_grad()
    hidden.square().sum().backward()
    return seen, hidden.grad


@program
def offloaded(x):
    with torch.autograd.graph.save_on_cpu():
        return with_gradients(mlp(x), x)


@program
def anomaly_detection(x):
    with torch.autograd.detect_anomaly():
        return with_gradients(mlp(x), x)


@program
def profiled(x):
    with torch.profiler.record_function("forward"):
        return mlp(x)(x)


@program
def checkpoint_with_dropout(x):
    model = nn.Sequential(mlp(x), nn.Dropout(0.5), nn.Tanh())
    torch.utils.checkpoint.checkpoint_sequential(model, 2, x, use_reentrant=False).sum().backward()
    return model[0][0].weight.grad


@program
def schedulers_and_averages(x):
    model = mlp(x)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
    average = torch.optim.swa_utils.AveragedModel(model)
    for _ in range(2):
        model(x).sum().backward()
        nn.utils.clip_grad_value_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        average.update_parameters(model)
    optimizer.load_state_dict(optimizer.state_dict())
    return average(x), nn.utils.parameters_to_vector(model.parameters()), schedule.get_last_lr()


@program
def other_optimizers(x):
    layer = nn.Linear(8, 4, bias=False, device=x.device)
    layer(x).sum().backward()
    for name in ("Adadelta", "Adafactor", "Adamax", "ASGD", "Muon", "NAdam", "RAdam", "RMSprop", "Rprop"):
        getattr(torch.optim, name)(layer.parameters()).step()
    return layer.weight


@program
def packed_sequences(x):
    padded = x.new_ones(3, 5, 8)
    packed = rnn.pack_padded_sequence(padded, [2, 5, 3], batch_first=True, enforce_sorted=False)
    model = nn.LSTM(8, 4, device=x.device)
    output, lengths = rnn.pad_packed_sequence(model(packed)[0], batch_first=True)
    output.sum().backward()
    return output, lengths, model.weight_hh_l0.grad


@program
def packed_by_unknown_lengths(x):
    packed = rnn.pack_padded_sequence(x, ids(x).sum(1).cpu() + 1, batch_first=True, enforce_sorted=False)
    output, last = nn.GRU(8, 4, device=x.device)(packed)
    return last, rnn.pad_packed_sequence(output, batch_first=True, total_length=x.shape[1])[0].sum(1)


@program
def cells(x):
    state = nn.LSTMCell(8, 4, device=x.device)(x[:, 0])
    return with_gradients(nn.GRUCell(8, 4, device=x.device), x[:, -1], state[0])


@program
def gru_under_autocast(x):
    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        return with_gradients(nn.GRU(8, 4, device=x.device), x)


@program
@torch.no_grad()
def attention_in_eval_mode(x):
    return nn.MultiheadAttention(8, 2, batch_first=True, device=x.device).eval()(x, x, x)


@program
@torch.no_grad()
def encoder_in_eval_mode(x):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, device=x.device), 2).eval()
    mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device)
    return encoder(x), encoder(x, src_key_padding_mask=ids(x).bool()), encoder(x, mask, is_causal=True)


@program
def causal_mask_without_a_hint(x):
    decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, batch_first=True, device=x.device), 1)
    return decoder(x, x, nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device))


@program
def embeddings(x):
    bag = nn.EmbeddingBag(9, 4, device=x.device)
    return with_gradients(nn.Embedding(9, 4, 0, max_norm=1.0, device=x.device), ids(x)), with_gradients(bag, ids(x))


@program
def channels_last(x):
    model = nn.Sequential(nn.Conv2d(4, 6, 3, padding="same"), nn.GroupNorm(2, 6), nn.Upsample(scale_factor=2))
    image = x[:, None].repeat(1, 4, 2, 1).contiguous(memory_format=torch.channels_last)
    return with_gradients(model.to(x.device, memory_format=torch.channels_last), image)


@program
def routed_to_experts(x):
    tokens, experts = x.flatten(0, 1), [mlp(x), mlp(x)]
    weights, chosen = tokens[:, :2].softmax(-1).topk(1)
    result = tokens.new_zeros(tokens.shape[0], 4)
    for number, expert in enumerate(experts):
        rows, slots = torch.where(chosen == number)
        result.index_add_(0, rows, expert(tokens[rows]) * weights[rows, slots, None])
    result.sum().backward()
    return result, experts[0][0].weight.grad


@program
def data_assignment(x):
    model = mlp(x)
    model[0].weight.data = model[0].weight.data.t().contiguous().t()
    model[0].bias.data.zero_()
    model[3].weight = nn.Parameter(x.new_ones(5, 6))
    model[3].bias = None
    return with_gradients(model.double(), x.double())


@program
def custom_function_under_autocast(x):
    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type=x.device.type, cast_inputs=torch.float32)
        def forward(ctx, y):
            ctx.save_for_backward(y)
            return y @ y.mT

        @staticmethod
        @torch.amp.custom_bwd(device_type=x.device.type)
        def backward(ctx, gradient):
            return gradient @ ctx.saved_tensors[0]

    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        model = nn.Linear(8, 4, device=x.device)
        result = Product.apply(model(x))
    result.sum().backward()
    return result, model.weight.grad


@program
def tensor_subclass(x):
    class Tagged(torch.Tensor):
        pass

    return (x.as_subclass(Tagged) + 1).mT
