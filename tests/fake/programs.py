import torch
from torch.export import Dim

from symbolic import evaluate
from tests.models import FAMILIES


class Program(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        self.family = FAMILIES[name]
        self.model = self.family.build().eval()

    def forward(self, *inputs):
        return self.model(**dict(zip(self.family.inputs, inputs, strict=True)))[0]

    def inputs(self, sizes):
        def make(name, shape, dtype):
            shape = [evaluate(n, sizes) for n in shape]
            if dtype.is_floating_point:
                return torch.randn(shape)
            return torch.ones(shape, dtype=dtype) if "mask" in name else torch.randint(3, 99, shape)

        return tuple(make(name, *form) for name, form in self.family.inputs.items())

    def dynamic_dims(self):
        shapes = [shape for shape, _ in self.family.inputs.values()]
        return (tuple({d: Dim.DYNAMIC for d, n in enumerate(shape) if type(n) is not int} for shape in shapes),)

    def outcome(self, function, inputs):
        output = function(*inputs)
        return output, torch.autograd.grad(output.sin().sum(), list(self.parameters()), materialize_grads=True)
