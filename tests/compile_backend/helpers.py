import torch
from torch.utils._python_dispatch import TorchDispatchMode

from compile_backend import meta_eager


class Ops(TorchDispatchMode):
    """The names of the ATen ops that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.name().removeprefix("aten::"))
        return op(*args, **(kwargs or {}))


class Watched:
    """`meta_eager`, with a count of its graphs and the ops of the last call of one."""

    def __init__(self):
        self.graphs, self.ops = 0, []

    def __call__(self, graph, inputs):
        self.graphs += 1
        compiled = meta_eager(graph, inputs)

        def run(*args):
            with Ops() as ops:
                self.ops = ops.names
                return compiled(*args)

        return run

    @property
    def foreach_ops(self):
        return [name for name in self.ops if name.startswith("_foreach")]


def tensors(count=5, shape=(3,), **options):
    return [torch.randn(shape, **options) for _ in range(count)]


def assert_same(fn, compiled, make_inputs):
    """The results, the inputs afterwards and the generator's state are eager's."""
    outcomes = []
    for function in (fn, compiled):
        torch.manual_seed(0)
        inputs = make_inputs()
        outcomes.append((function(*inputs), inputs, torch.get_rng_state()))
    torch.testing.assert_close(outcomes[1], outcomes[0], check_stride=True, equal_nan=True)
