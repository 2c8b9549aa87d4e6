"""Small layers for the tests of replay."""

from torch import nn

from meta_kernels import TensorSpec
from symbolic import Dim

B, S = Dim("B"), Dim("S")
X = TensorSpec((B, 4))
LAYERS = 6


class Layer(nn.Module):
    """It is as wide as `width(self)` says, so that a stale answer shows in a shape."""

    calls = 0

    def __init__(self, index, width):
        super().__init__()
        self.index, self.width, self.linear = index, width, nn.Linear(4, 4)

    def __float__(self):
        return self.index + 1.0

    def forward(self, x):
        return self.linear(x).sin().cos().repeat(1, self.width(self))


def stack(width, between=lambda: None):
    layers = [Layer(index, width) for index in range(LAYERS)]
    holder = nn.ModuleList(layers)

    def program(x):
        made = []
        for layer in holder:
            made.append(layer(x))
            between()
        return made

    return program


def widths(program, *args):
    return [y.shape[1] // 4 for y in program(*args)]


class Calling(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.linear = body, nn.Linear(4, 4)

    def forward(self, *args):
        return self.body(self, *args)
