"""The table of aliases that schemas do not declare, held against eager on every call of the rules' tests."""

import importlib
import pkgutil

import torch

import tests.rules
from meta_kernels.core.info import Aliasing
from meta_kernels.dispatch import operator_for
from meta_kernels.tensors.trees import tensors_in
from meta_kernels.testing.calls import materialise


def composite_calls():
    for found in pkgutil.walk_packages(tests.rules.__path__, "tests.rules."):
        for call in getattr(importlib.import_module(found.name), "CALLS", ()):
            operator = call.op and operator_for(call.op)
            is_trusted = operator and operator.is_composite and operator.rule and not operator.signature.written
            if is_trusted and operator.aliasing is Aliasing.FRESH and "shape" in call.varies:
                yield call


def shares_memory(call):
    try:
        args, kwargs = call.bind(lambda x: materialise(x, 0))
        results = call.op(*args, **kwargs)
    except (RuntimeError, IndexError, ValueError, TypeError, AssertionError):  # a call that tests a refusal
        return False
    return any(torch._C._is_alias_of(x, y) for x in tensors_in(results) for y in tensors_in([*args, *kwargs.values()]))


def test_a_composite_that_is_not_listed_returns_new_memory():
    calls = list(composite_calls())
    assert len(calls) > 100
    assert {call.name for call in calls if shares_memory(call)} == set()
