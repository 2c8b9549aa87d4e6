"""`propagate` against FakeTensorProp, and `trace` against FakeTensorMode, in turns, on sizes that neither has seen."""

import copy
from functools import partial

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from meta_kernels import TensorSpec, propagate, trace
from symbolic import Dim
from tests.benchmarks._peers import Ratios, cpu_seconds, medians, on_each_peer
from tests.models import DECODER, TEXT, FirstOutput, from_config

ROUNDS = 3
DEEP = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 8}
MODELS = {
    "Llama": from_config("Llama", **DECODER | DEEP),
    "BERT": from_config("Bert", **TEXT | DEEP),
    "ResNet": from_config("ResNet", embedding_size=8, hidden_sizes=[16, 32, 64, 128]),
}


def example(name, turn):
    """An input, and its dynamic dimensions."""
    if name == "ResNet":
        return torch.zeros(2 + turn, 3, 128 + 32 * turn, 96 + 64 * turn), (0, 2, 3)
    return torch.zeros(2 + turn, 17 + 2 * turn, dtype=torch.int64), (0, 1)


def bare(module):
    """A graph that neither engine has met, without the answers that export left on it."""
    graph = copy.deepcopy(module.graph)
    for node in graph.nodes:
        node.meta = {}
    return torch.fx.GraphModule(module, graph)


def ours(program, state, x, dynamic, turn):
    named = {dim: Dim(f"d{dim}_{turn}") for dim in dynamic}
    specs = [*map(TensorSpec.from_tensor, state), TensorSpec.from_tensor(x, named)]
    run = propagate if state else trace
    return lambda: run(program, *specs, hints={size.name: x.shape[dim] for dim, size in named.items()})


def theirs(program, state, x, dynamic, turn):
    """FakeTensor as torch.compile sets it up."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    kinds = [DimDynamic.DYNAMIC if dim in dynamic else DimDynamic.STATIC for dim in range(x.dim())]
    inputs = [mode.from_tensor(t, static_shapes=True) for t in state]
    inputs.append(mode.from_tensor(x, symbolic_context=StatelessSymbolicContext(kinds)))

    def run():
        with mode, enable_python_dispatcher():
            return FakeTensorProp(program, mode).propagate_dont_convert_inputs(*inputs) if state else program(*inputs)

    return run


def measure(name, model, exported, is_dynamic, turn):
    """Our seconds, and each peer's."""
    x, dynamic = example(name, turn)
    state = exported._graph_module_flat_inputs((x,), {})[:-1] if exported else ()

    def seconds(engine):
        run = engine(bare(exported.graph_module) if exported else model, state, x, dynamic if is_dynamic else (), turn)
        with torch.no_grad():
            return cpu_seconds(run)

    return seconds(ours), *on_each_peer(partial(seconds, theirs))


def main():
    torch.set_num_threads(1)
    ratios = Ratios()
    for name, build in MODELS.items():
        model, (x, dynamic) = FirstOutput(build().eval()), example(name, 0)
        shapes = (dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC),)
        exported = torch.export.export(model, (x,), dynamic_shapes=shapes).run_decompositions({})
        for front_end, program in (("propagate", exported), ("trace", None)):
            for sizes in ("static", "dynamic"):
                rounds = [measure(name, model, program, sizes == "dynamic", turn) for turn in range(ROUNDS + 1)]
                mine, *peers = medians(rounds)
                ratios.add(name, f"{front_end}, {sizes}", mine, peers)
    ratios.print_means()


if __name__ == "__main__":
    main()
