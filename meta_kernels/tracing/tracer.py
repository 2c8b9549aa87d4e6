"""`Tracer`: a session whose sizes are symbols, and which leaves the user's objects as they were."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.compat.patching import Replacement
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.scope import Scope
from meta_kernels.device.functions.storages import ShrunkStorages
from meta_kernels.device.opening import open_call
from meta_kernels.device.replay.blocks import Blocks
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import is_raised_by_torch, place_of_error
from meta_kernels.device.threads import THREAD, on_device
from meta_kernels.program.steps import Tensor
from meta_kernels.tensors.fallbacks import as_refusal
from meta_kernels.tensors.trees import leaves
from meta_kernels.tracing import assertions
from meta_kernels.tracing.source.handlers import may_be_caught
from meta_kernels.tracing.source.messages import note_console
from meta_kernels.tracing.state import errors, leaks
from meta_kernels.tracing.state.moves import Moves
from meta_kernels.tracing.state.type_checks import read_flag
from meta_kernels.tracing.state.undo_log import UndoLog
from meta_kernels.tracing.values.chooser import Chooser
from symbolic import Cond


class Tracer(Session):
    """`device` is where modules are taken to be."""

    def __init__(self, scope: Scope, device: torch.device | None = None, *, is_silent: bool = False) -> None:
        super().__init__(scope, open_call, is_silent=is_silent)
        self.driver.is_used = device is not None and device.type == "cuda"
        self.stand_ins.device = device
        self.stand_ins.aliases.on_freed = partial(ShrunkStorages.note, self.log.run, size=0)
        self.undo_log = UndoLog()
        self.chooser: Chooser | None = None
        self.moves = None if device is None else Moves(device, self.stand_ins.moved)
        self.modules.on_new_tree = self.moves.move if self.moves else None
        self.own_errors: list[Exception] = []  # each `Undecided` or `UnsupportedOp` that was made

    def follow_program(self) -> None:
        """Lets the scope ask what the traced code would do with a value, or with an exception."""
        note_console()
        self.scope.chooser = self.chooser = Chooser(self.log.run, self.stand_ins.original)
        self.scope.is_caught, self.scope.as_in_eager = may_be_caught, errors.as_in_eager

    def replay_modules(self, *, may_restart: bool) -> None:
        """Call it once the function's objects have been walked, which tells whether it could or would run twice."""
        log = self.undo_log
        needs_graphs = log.mentions("grad_fn") or (log.mentions("autograd") and log.mentions("grad"))
        self.blocks = Blocks(self, may_restart=may_restart and log.positions.can_be_put_back and not needs_graphs)
        self.blocks.on_give_up = partial(setattr, log, "keeps_outputs", False)

    def after_call(self) -> None:
        super().after_call()
        if self.capacity is not None:
            self.meter()

    def truth(self, condition: Any) -> bool:
        return assertions.truth(self, condition)

    def number(self, symbol: Any) -> Any:
        number = self.chooser.read(symbol) if self.chooser else symbol
        return read_flag(number) if isinstance(number, Cond) else number

    def array(self, x: Tensor) -> torch.Tensor | None:
        return self.chooser.array(x) if self.chooser else None

    def as_in_eager(self, error: ShapeError) -> Exception:
        return errors.as_in_eager(error)

    def will_change(self, value: Any, *, is_deep: bool = True) -> None:
        is_whole = is_deep or isinstance(value, torch.nn.Module)
        (self.undo_log.keep if is_whole else self.undo_log.keep_container)(value)

    def will_write(self, real: torch.Tensor) -> None:
        self.undo_log.keep_values(real)

    def note_draw(self) -> None:
        self.undo_log.generators.has_drawn = True
        self.scope.assume(
            "the order of the data, and what else its loader draws, is taken to be the one that was drawn"
        )

    def is_reachable(self, value: Any) -> bool:
        return self.undo_log.has_reached(value)

    def holds_int_in(self, numbers: range) -> bool:
        return any(number in numbers for number in self.undo_log.large_ints())

    def note_built(self, module: torch.nn.Module) -> None:
        self.undo_log.skip(module)

    def will_call(self, module: torch.nn.Module) -> None:
        self.undo_log.keep(module)

    def finish(self, outputs: Any, *, has_failed: bool) -> None:
        """Closes the session, and looks for spec tensors that the user's objects have kept."""
        self.close()
        self.own_errors.clear()
        self.scope.chooser = self.chooser = None
        # An error's traceback holds its tensors rightly, as does an object that is returned, such as a module.
        if not has_failed and not any(hasattr(x, "__dict__") for x in leaves(outputs)):
            leaks.evict(self.log)

    def diagnose(self, raised: Exception) -> Exception:
        """The exception to raise for one that ended the trace. torch's own refusals become `ShapeError`s."""
        error = errors.swallowed(self.own_errors) or errors.as_ours(raised)
        if error is raised and is_raised_by_torch(raised) and not errors.is_wrong_call_of_handler(raised):
            error = as_refusal(raised)
        if isinstance(error, ShapeError):
            error.origin = error.origin or place_of_error(raised, self.modules.path_of(raised))
        elif isinstance(error, UnsupportedOp):
            error.add_note(f"  at {place_of_error(raised, self.modules.path_of(raised))}")
        return error


def active_tracer() -> Tracer | None:
    """The trace that this thread is running, for hooks that torch calls from anywhere."""
    session = THREAD.lane.session
    return session if type(session) is Tracer else None


def while_tracing(replacement: Callable[..., Any]) -> Replacement:
    """`replacement` gets the tracer and the original before the call's own arguments."""
    return on_device(replacement, active_tracer)
