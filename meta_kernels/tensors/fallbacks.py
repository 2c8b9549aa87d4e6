"""Answers for ops without a rule: torch's own composite, or the fake implementation of a custom op's author."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.kernels import TRITON_LAUNCH
from meta_kernels.compat.ops import HigherOrderOperator, fake_context, fake_implementation, run_composite
from meta_kernels.core.checks import unknown_size
from meta_kernels.core.errors import ShapeError, UnsupportedOp, refusal
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import Scope, current_scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.variants import Answer
from meta_kernels.tensors.devices import DeviceMode
from meta_kernels.tensors.mode import SpecMode, from_specs
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import flat, tensors_in
from symbolic import Expr, TooComplex, Undecided

_EAGER_ERRORS = (NotImplementedError, IndexError, ValueError, TypeError, OverflowError, RuntimeError, AssertionError)


def answer_for(operator: Operator) -> tuple[str, Answer] | None:
    if operator.op.namespace != "aten" and (fake := fake_implementation(operator.op)):
        return "its author's fake implementation", partial(_answer, operator, partial(_run_fake, fake))
    if operator.is_composite and not operator.is_out_of_scope and operator.op.name() not in compat.READS_MEMORY:
        return "torch's composite", partial(_answer, operator, partial(_run_composite, operator))
    return None


def shared_storage(operator: Operator, args: Any, kwargs: Any) -> list[int | None]:
    """For each tensor that a composite returns, the place among its tensor arguments of the one that it views."""
    values = operator.signature.bind(args, kwargs)
    arguments, result = _run(operator, partial(_run_composite, operator), values, opens_composites=True)
    places = {x.memory: at for at, x in reversed(list(enumerate(tensors_in(arguments))))}
    return [places.get(getattr(x, "memory", None)) for x in tensors_in(result)]


def as_refusal(error: Exception) -> Exception:
    """An error from torch's own checks, as ours. Others are returned as they are."""
    if isinstance(error, (ShapeError, UnsupportedOp, Undecided, TooComplex, RecursionError)):
        return error
    message = str(error).partition("\nException raised from")[0].strip()
    if any(words in message for words in compat.NEEDS_VALUES):
        return Undecided("torch's definition of this call reads a tensor's values, which specs do not have")
    if compat.NEEDS_LIST_OF_INTS in message:
        return UnsupportedOp(
            "torch's own code needs known sizes here, as autograd's vmap does for `is_grads_batched` and "
            "`vectorize=True`; give ints, or use torch.func's jacrev, jacfwd, hessian or vmap"
        )
    if needs_known_sizes(error) or any(words in message for words in compat.CANNOT_RUN):
        return UnsupportedOp(f"torch's own code cannot run this on specs: {message.partition('. ')[0]}")
    return next((refusal(message, kind) for kind in _EAGER_ERRORS if isinstance(error, kind)), error)


def needs_known_sizes(error: Exception) -> bool:
    return type(error) is RuntimeError and any(words in str(error) for words in compat.NEEDS_KNOWN_SIZES)


def pin_sizes(scope: Scope, values: Any) -> bool:
    """Pins every size in the arguments. False if there was none."""
    sizes = [
        n
        for x in flat(values)
        for n in ((*x.shape, *x.stride, x.storage_offset) if isinstance(x, TensorSpec) else (x,))
    ]
    return bool([scope.pin(size) for size in sizes if isinstance(size, Expr)])


def _answer(operator: Operator, body: Callable[..., Any], values: list[Any]) -> Any:
    _, result = _run(operator, body, values)
    return _to_specs(result)


def _run(
    operator: Operator, body: Callable[..., Any], values: list[Any], opens_composites: bool = False
) -> tuple[list[Any], Any]:
    scope = current_scope()
    try:
        with compat.below_autograd(), SpecMode(scope, opens_composites=opens_composites):
            arguments = [from_specs(list(value) if type(value) is tuple else value) for value in values]
            return arguments, body(*operator.signature.unbind(arguments))
    except Exception as error:
        if needs_known_sizes(error) and pin_sizes(scope, values):
            return _run(operator, body, scope.simplify(values), opens_composites)
        if (ours := as_refusal(error)) is error:
            raise
        try:
            raise ours from None
        finally:
            del ours  # or its traceback is a cycle, which keeps the program's tensors


def _run_composite(operator: Operator, args: Any, kwargs: Any) -> Any:
    if operator.op.namespace != "aten":  # it may be written in Python
        return _run_fake(lambda *args, **kwargs: run_composite(operator.op, args, kwargs), args, kwargs)
    with compat.without_torch_function():
        return run_composite(operator.op, args, kwargs)


def _run_fake(fake: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with _FakeMode(), fake_context(_FakeContext()):
        return fake(*args, **kwargs)


class _FakeMode(DeviceMode):
    """A `triton_op` is its own fake implementation, less its launches."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, HigherOrderOperator) and func.name() == TRITON_LAUNCH:
            return None
        return self.call(func, args, kwargs or {})


class _FakeContext:
    """What `torch.library.get_ctx()` gives a fake implementation."""

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> Any:
        return to_torch(unknown_size(max, min))

    create_unbacked_symint = new_dynamic_size


def _to_specs(result: Any) -> Any:
    if isinstance(result, (list, tuple)):
        return (list if isinstance(result, list) else tuple)(map(_to_specs, result))
    (spec,) = SpecMode(current_scope()).to_specs([result], []) if not isinstance(result, SpecTensor) else [result.spec]
    return spec
