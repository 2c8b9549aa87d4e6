"""Random programs of views, in-place ops and indices, as FX graphs of ATen ops or of Python calls."""

import operator

import torch
from torch import fx

aten = torch.ops.aten
ROWS, COLUMNS = 6, 4


def random_graph(rng, *, is_python):
    """It takes two matrices, and returns every tensor that it makes."""
    graph = fx.Graph()
    data = [graph.placeholder("x"), graph.placeholder("y")]

    def call(op, method, *args):
        return graph.call_method(method, args) if is_python else graph.call_function(op, args)

    def part(x, length):
        start = rng.randrange(3)
        if is_python:
            return graph.call_function(operator.getitem, (x, slice(start, start + length)))
        return graph.call_function(aten.slice.Tensor, (x, 0, start, start + length))

    def write():
        op, method = rng.choice([(aten.add_.Tensor, "add_"), (aten.mul_.Tensor, "mul_"), (aten.copy_.default, "copy_")])
        target, length = rng.choice(data), rng.randrange(1, 4)
        return call(op, method, part(target, length), part(rng.choice([target, *data]), length))

    indices = [graph.call_function(torch.arange if is_python else aten.arange.default, (rng.randrange(3, 7),))]
    on_data = [
        write,
        write,
        lambda: part(rng.choice(data), 4),
        lambda: call(aten.clone.default, "clone", rng.choice(data)),
        lambda: call(aten.relu_.default, "relu_", rng.choice(data)),
        lambda: call(aten.t.default, "t", rng.choice(data)),
        lambda: call(aten.t_.default, "t_", rng.choice(data[2:] or [part(data[0], 4)])),
        lambda: call(aten.contiguous.default, "contiguous", rng.choice(data)),
        lambda: call(aten.reshape.default, "reshape", rng.choice(data), [-1, COLUMNS]),
        lambda: call(aten.set_.source_Tensor, "set_", part(data[1], 4), rng.choice(data)),
        lambda: call(aten.index_select.default, "index_select", rng.choice(data), 0, rng.choice(indices)),
        lambda: call(aten.index_select.default, "index_select", data[0], 0, indices[-1]),
    ]
    on_indices = [
        lambda: part(rng.choice(indices), 2),
        lambda: call(aten.add.Tensor, "add", rng.choice(indices), rng.randrange(-1, 3)),
        lambda: call(aten.add_.Tensor, "add_", rng.choice(indices), rng.randrange(-1, 3)),
        lambda: call(aten.flip.default, "flip", rng.choice(indices), [0]),
    ]
    for _ in range(rng.randrange(3, 9)):
        pool, makers = (indices, on_indices) if rng.random() < 0.3 else (data, on_data)
        pool.append(rng.choice(makers)())
    graph.output((*data, *indices))
    return fx.GraphModule(torch.nn.Module(), graph)
