import importlib
import math
import random
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.overrides import _get_current_function_mode_stack
from torch.utils import _python_dispatch

import meta_kernels
from meta_kernels import trace
from meta_kernels.compat.patching import Patch, Patches, SharedChanges, with_rollback
from symbolic import oracle
from tests.harness import T

PACKAGE = str(Path(meta_kernels.__file__).parent)


def state_of_torch():
    owners = (torch, math, nn.Module, torch.cuda, torch.SymInt, torch.autograd.Function, nn.functional)
    return (
        [dict(vars(owner)) for owner in owners],
        _get_current_function_mode_stack(),
        _python_dispatch._get_current_dispatch_mode_stack(),
        _python_dispatch.is_in_torch_dispatch_mode(),
        str(torch._C._dispatch_tls_local_include_set()),
        torch.is_grad_enabled(),
        torch._C._is_torch_function_enabled(),
        oracle.current.get(),
    )


def test_a_missing_target_is_an_error_and_leaves_no_patch_behind():
    owner = SimpleNamespace(here=1)
    changes = SharedChanges(lambda: [Patch(owner, "here", lambda _: 2), Patch(owner, "gone", lambda _: 3)])
    with pytest.raises(RuntimeError, match=r"has no .*gone"):
        with_rollback(changes.use)
    assert vars(owner) == {"here": 1}


def test_a_patched_special_method_reaches_subclasses_and_is_put_back():
    class Base:
        def __len__(self):
            return 1

    class Derived(Base):
        pass

    def work(rollback):
        Patch(Base, "__len__", lambda original: lambda self: original(self) + 1)(rollback)
        return len(Derived()), Derived().__len__()

    assert (len(Derived()), with_rollback(work), len(Derived())) == (1, (2, 2), 1)


def test_a_row_of_patches_follows_the_originals_as_they_change():
    class Base:
        def size(self):
            return 1

    class Derived(Base):
        pass

    def more(original):
        return lambda *args: original(*args) + 1

    module = type(math)("module")
    module.size = lambda: 1
    row = Patches([Patch(owner, "size", more) for owner in (Base, Derived, module, module)])

    def sizes():
        return Base().size(), Derived().size(), module.size()

    def patched():
        return with_rollback(lambda rollback: row(rollback) or sizes())

    assert [patched(), sizes(), patched(), sizes()] == [(2, 3, 3), (1, 1, 1)] * 2
    Base.size, module.size = lambda self: 10, lambda: 20
    assert [patched(), sizes(), patched(), sizes()] == [(11, 12, 22), (10, 10, 20)] * 2
    assert "size" not in vars(Derived)


def test_a_patch_that_fails_leaves_none_behind():
    owner = SimpleNamespace(a=1, b=2)
    changes = SharedChanges(lambda: [Patch(owner, "new", str, adds=True), Patch(owner, "b", lambda _: 1 / 0)])
    with pytest.raises(ZeroDivisionError):
        with_rollback(changes.use)
    assert vars(owner) == {"a": 1, "b": 2}


def interrupted(work, at):
    """Raises KeyboardInterrupt as the `at`th of our functions starts or returns. Says how many there were."""
    count = 0

    def profile(frame, event, arg):
        nonlocal count
        if event != "c_call" and frame.f_code.co_filename.startswith(PACKAGE) and frame.f_code.co_name != "__del__":
            count += 1
            if count == at:
                raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:.*tensor of a trace")
def test_ctrl_c_at_any_moment_leaves_torch_as_it_was():
    model = nn.Linear(3, 2)

    def work():
        trace(model, T(2, 3))

    work()
    before, total = state_of_torch(), interrupted(work, 0)
    for at in random.Random(0).sample(range(1, total), 300):
        interrupted(work, at)
        assert state_of_torch() == before and not SharedChanges._lock._is_owned(), at


def test_threads_that_overlap_leave_torch_as_it_was():
    importlib.import_module("torch._dynamo")  # a trace beside another thread would, which adds names to torch
    trace(torch.neg, T(2))
    before = state_of_torch()
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first():
        trace(lambda x: (first_in.set(), second_in.wait(30)), T(2))
        first_out.set()

    thread = threading.Thread(target=first)
    thread.start()
    first_in.wait(30)
    report = trace(lambda x: (second_in.set(), first_out.wait(30), math.sqrt(x.shape[0]), x.cuda())[-1], T(4))
    thread.join()
    assert report.outputs == T(4, device="cuda") and state_of_torch() == before
