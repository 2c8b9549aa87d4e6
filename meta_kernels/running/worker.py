"""The process of one rank. It runs the script as `python` would, reports to the supervisor, and never returns."""

from __future__ import annotations

import faulthandler
import io
import os
import runpy
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerProcess, SpawnProcess
from types import ModuleType
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

from meta_kernels.compat import scripts as compat
from meta_kernels.compat.patching import Change, Everywhere, Patch, Rollback
from meta_kernels.compat.startup.sitecustomize import report_gpu_use
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.scope import Scope
from meta_kernels.core.target import target
from meta_kernels.device import files
from meta_kernels.device.files import landlock
from meta_kernels.device.files.overlay import Overlay
from meta_kernels.device.gpu import running_on
from meta_kernels.device.state.frames import is_users
from meta_kernels.device.threads import THREAD, on_device
from meta_kernels.running import environment, failures, uploads
from meta_kernels.running.job import Job
from meta_kernels.running.outcome import Failure, Stop
from meta_kernels.running.places import as_stack, is_scripts, running_frames
from meta_kernels.running.ranks import Call
from meta_kernels.running.watch import Watch
from symbolic import Undecided

STOP = signal.SIGXCPU  # scripts take SIGINT, SIGTERM and the user's signals for themselves
_REFUSALS = (UnsupportedOp, Undecided)
_PROGRESS_EVERY = 0.5  # seconds


class Worker:
    """It sends an `Outcome` as progress, a `Call`, a `Spawned`, and last a tuple of one `Outcome`."""

    def __init__(self, job: Job, rank: int, link: Connection, spare: Connection, overlay: Overlay) -> None:
        self._job, self._rank, self._link, self._spare, self._overlay = job, rank, link, spare, overlay
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._has_peers = len(job.ranks) > 1
        self._is_stopping = self._is_ending = False
        self._told_at, self._input = 0.0, _Input()
        self._swallowed: Failure | None = None

    def run(self) -> NoReturn:
        try:
            self._become_python()
            with target(self._job.target), Scope() as scope:
                self._watch = watch = Watch(scope, self._job)
                watch.between_calls, watch.exchange = self._between_calls, self._exchange
                watch.blocks.on_give_up = self._restart
                files.use(watch, Rollback(), self._overlay)
                watch.evidence.is_confined = landlock.confine([self._overlay.share(), *self._overlay.real_folders])
                with running_on(watch, has_own_files=False):
                    self._install()
                    self._to_the_end(self._run_script)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _become_python(self) -> None:
        os.setsid()  # Ctrl-C is for the supervisor, which also ends all that the script has started
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2) if self._job.is_quiet else None
        os.dup2(2, 1)
        sys.stdout, sys.stderr = (os.fdopen(n, "w", 1, errors="backslashreplace", closefd=False) for n in (1, 2))
        if sys.stdin is not None:
            sys.stdin = io.TextIOWrapper(io.BufferedReader(self._input), sys.stdin.encoding, sys.stdin.errors)
        faulthandler.enable()
        compat.forget_exit_handlers()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.environ.update(environment.variables(self._job, self._rank, self._overlay.temp))
        torch.seed()  # a fork would draw as the other ranks do

    def _install(self) -> None:
        spawning = [Patch(*site, on_device(self._spawn)) for site in compat.START_PROCESSES]
        changes: list[Change] = [
            *self._watch.loaders.patches(),
            *self._watch.collector.changes(),
            *uploads.patches(),
            Everywhere([Patch(torch, "compile", on_device(_compile)), *spawning]),
            *[Patch(kind, "start", on_device(_start_afresh)) for kind in (SpawnProcess, ForkServerProcess)],
            *[Patch(kind, "__del__", lambda _: lambda x: self._note_caught(x), adds=True) for kind in _REFUSALS],
        ]
        for change in changes:
            change(Rollback())
        register_optimizer_step_post_hook(self._after_step)
        signal.signal(STOP, self._on_signal)
        self._tell()

    def _run_script(self) -> None:
        job = self._job
        sys.argv = [job.program, *job.arguments]
        first = os.getcwd() if job.is_module else os.path.dirname(os.path.realpath(job.program))
        sys.path[: 0 if sys.flags.safe_path else 1] = [first]
        if job.is_module:
            runpy.run_module(job.program, run_name="__main__", alter_sys=True)
        elif os.path.isdir(job.program):
            runpy.run_path(job.program, run_name="__main__")
        else:
            main = sys.modules["__main__"] = ModuleType("__main__")
            main.__file__ = path = os.path.abspath(job.program)
            main.__loader__ = loader = SourceFileLoader("__main__", path)
            exec(loader.source_to_code(loader.get_data(path), path), vars(main))

    def _to_the_end(self, work: Callable[[], object]) -> NoReturn:
        try:
            try:
                work()
            except SystemExit as error:
                if error.code not in (None, 0):
                    raise
            compat.finish_as_python_does()
            self._watch.meter()
        except BaseException as error:
            self._end(error=error)
        self._end()

    def _end(self, stop: Stop | None = None, error: BaseException | None = None) -> NoReturn:
        """No exception is raised to stop a script, as it might catch one."""
        watch, self._is_ending = self._watch, True
        try:
            if os.getpid() == self._pid:
                failure = self._swallowed
                if error is not None:
                    failure = failure or failures.judge(error, watch.gather_evidence())
                frames = [frame for frame, _ in (running_frames() if error is None else failures.frames_of(error))]
                outcome = watch.outcome(frames, has_run_out=bool(failure and failure.status == "out_of_memory"))
                outcome.failure, outcome.stopped_by, outcome.finished = failure, stop, not stop and error is None
                _flush()
                self._send((outcome,))
        except BaseException:
            traceback.print_exc()
        finally:
            _flush()
            os._exit(int(error is not None))

    def _restart(self) -> NoReturn:
        if self._input.is_read:
            self._end(error=UnsupportedOp("the script would have to start again, but it has read its standard input"))
        self._end("restart")

    def _send(self, message: Any) -> None:
        with self._lock:
            try:
                self._link.send(message)
            except OSError:  # the supervisor was killed
                os.killpg(0, signal.SIGKILL)

    def _tell(self) -> None:
        self._told_at = time.monotonic()
        self._send(self._watch.progress())

    def _between_calls(self) -> None:
        if os.getpid() != self._pid:
            if self._watch.driver.is_used and not self._watch.driver.is_in_bad_fork:
                report_gpu_use()
        elif not self._is_ending:
            if self._is_stopping:
                self._end("interrupt")
            if time.monotonic() - self._told_at > _PROGRESS_EVERY:
                self._tell()

    def _on_signal(self, number: int, frame: Any) -> None:
        """The allocator's books are in order only between two calls of torch's API."""
        self._is_stopping = True
        is_busy = any(each.f_code.co_name in ("after_call", "_send") for each, _ in traceback.walk_stack(frame))
        if not (is_busy or THREAD.lane.depth):
            self._between_calls()

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        wrapper = sys._getframe(1)
        if any(each.f_code is wrapper.f_code for each, _ in traceback.walk_stack(wrapper.f_back)):
            return  # an optimizer that another one wraps
        self._watch.note_step()
        # One step has shown what the script does with its graphs.
        self._watch.blocks.may_restart = self._job.may_restart and not self._input.is_read
        if self._watch.steps == self._job.stop_after:
            self._end("stop_after")

    def _exchange(self, group: tuple[int, ...], what: str, value: Any, waits: bool) -> dict[int, Any] | None:
        if not self._has_peers or dist.get_rank() != self._rank or os.getpid() != self._pid:
            return None
        stack = as_stack(each for each in running_frames() if is_users(each[0].f_code.co_filename))
        with self._lock:
            self._send(Call(self._rank, group, what, value, waits, stack))
            values: dict[int, Any] | None = self._link.recv() if waits else None
        if waits and values is None:
            self._end("other_rank")
        return values

    def _spawn(self, watch: Any, original: Any, fn: Any, args: Any = (), nprocs: int = 1, *_: Any, **__: Any) -> Any:
        """The first of the processes runs in this one, and the last in a fork."""
        if self._has_peers:
            raise UnsupportedOp("the script starts its own ranks, and only once; pass --gpus in place of --world-size")
        if nprocs > 1:
            self._has_peers = True
            _flush()
            with self._lock:
                self._send(Spawned(nprocs - 1))
                self._link.recv()
            if not os.fork():
                self._rank, self._link, self._pid = nprocs - 1, self._spare, os.getpid()
                watch.driver.is_in_bad_fork = False
                compat.forget_exit_handlers()
                self._send(Spawned(self._rank, self._pid))
                self._to_the_end(partial(fn, self._rank, *args))
            self._spare.close()
        fn(0, *args)
        return _Joined()

    def _note_caught(self, error: Exception) -> None:
        """A handler has seen a refusal of ours, which a real run would not raise."""
        catcher = error.__traceback__ and error.__traceback__.tb_frame.f_code.co_filename
        if self._is_ending or not catcher or not is_users(catcher):
            return
        if is_scripts(catcher):
            failure = failures.judge(error, self._watch.gather_evidence())
            note = "meta-kernels has no answer here. The script caught that, and so took another path than it would."
            self._swallowed = self._swallowed or replace(failure, note=note)
        else:
            self._watch.scope.assume(f"a library does as well without what it was refused: {error}")


class _Input(io.RawIOBase):
    """The standard input, which a script that starts again could not read twice."""

    is_read, name = False, "<stdin>"

    def readinto(self, buffer: Any) -> int:
        self.is_read = True
        return os.readv(0, [buffer])

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def isatty(self) -> bool:
        return os.isatty(0)


class Spawned:
    """The script starts a rank of its own. That rank then tells its process."""

    def __init__(self, rank: int, pid: int | None = None) -> None:
        self.rank, self.pid = rank, pid


class _Joined:
    """For the context of processes that have ended."""

    def join(self, *args: Any, **kwargs: Any) -> bool:
        return True


def _compile(watch: Any, original: Any, /, *args: Any, **options: Any) -> Any:
    if not options.get("disable"):
        watch.scope.assume("a region under torch.compile is counted as eager's, and is not compiled")
    return original(*args, **options)


def _start_afresh(watch: Any, original: Any, process: Any) -> None:
    watch.scope.assume("a process that is not forked is taken to need none of this run's files")
    original(process)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, ValueError, AttributeError, RuntimeError):  # the script may have closed or replaced it
            continue
