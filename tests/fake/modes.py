import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv


def symbolic_mode(*hints, **options):
    """A mode with a ShapeEnv, and one of torch's own symbols for each hint."""
    env = ShapeEnv(**options)
    symbols = [env.create_symbol(n, ConstantSource(f"n{at}"), DimDynamic.DYNAMIC) for at, n in enumerate(hints)]
    sizes = [env.create_symintnode(symbol, hint=n) for symbol, n in zip(symbols, hints, strict=True)]
    return FakeTensorMode(shape_env=env), *sizes


def allows(env, sizes):
    """Whether the env's guards hold, for (symbol, value) pairs."""
    at = {size.node._expr: value for size, value in sizes}
    return all(bool(guard.expr.subs(at)) for guard in env.guards)


def shares_storage(a, b):
    return a.untyped_storage()._cdata == b.untyped_storage()._cdata


def hinted(size):
    return size.node.hint if isinstance(size, torch.SymInt) else size
