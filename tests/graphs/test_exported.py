import io

import pytest
import torch
from torch import nn
from torch.export import Dim as ExportDim
from torch.export import export

from meta_kernels import ShapeError, TensorSpec, propagate
from symbolic import dims
from tests.harness import T
from tests.models import FAMILIES, FirstOutput
from tests.tracing.eager import assert_like_eager

B, S = dims("B S")


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.offset = nn.Linear(8, 4), torch.ones(4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, extra, gain):
        self.calls += 1
        return {"y": self.linear(x) * gain + self.offset, "rows": [extra["twice"][::2] + x[:, 0]]}


@pytest.fixture(scope="module")
def program():
    rows = ExportDim("rows", min=3, max=64)
    exported = export(
        Counting(),
        (torch.ones(4, 8), {"twice": torch.ones(8)}, 2),
        dynamic_shapes=({0: rows}, {"twice": {0: 2 * rows}}, None),
    )
    torch.export.save(exported.run_decompositions(), file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


def test_its_own_ranges_are_the_bounds(program):
    report = propagate(program)
    (rows,) = report.dims
    assert (rows.min, rows.max, report.outputs) == (3, 64, {"y": T(rows, 4), "rows": [T(rows)]})
    assert [report.holds({rows.name: n}) for n in (2, 3, 64, 65)] == [False, True, True, False]


def test_given_inputs_must_be_those_that_it_was_exported_for(program):
    report = propagate(program, T(B, 8), {"twice": T(S)}, 2)
    assert [report.holds({"B": b, "S": s}) for b, s in ((5, 10), (5, 9), (2, 4), (65, 130))] == [
        True,
        False,
        False,
        False,
    ]
    with pytest.raises(ShapeError, match="the input x has the size 9, but was exported for 8"):
        propagate(program, T(B, 9), {"twice": T(2 * B)}, 2)
    with pytest.raises(TypeError, match="takes 3 inputs"):
        propagate(program, T(B, 8))


@pytest.mark.parametrize("name", ["llama", "bert", "resnet"])
def test_real_models_as_exported_and_as_core_aten(name):
    family = FAMILIES[name]
    model, spec = FirstOutput(family.build().eval()), next(iter(family.specs().values()))
    example = torch.zeros(
        [n if isinstance(n, int) else family.sizes[1][n.name] + 5 for n in spec.shape], dtype=spec.dtype
    )
    dynamic = {dim: ExportDim.DYNAMIC for dim, size in enumerate(spec.shape) if not isinstance(size, int)}
    program = export(model, (example,), dynamic_shapes=(dynamic,))
    for form in (program, program.run_decompositions()):
        report = propagate(form, spec)
        assert not report.guards
        assert_like_eager(report, form.module(), [spec], *family.sizes)
        own = propagate(form)
        for node in form.graph.nodes:
            if isinstance(value := node.meta.get("val"), torch.Tensor) and isinstance(own[node], TensorSpec):
                assert (own[node].ndim, own[node].dtype) == (value.ndim, value.dtype), node
