"""Runs a job in forked processes, one for each rank, so that no script can crash or outlast the report."""

from __future__ import annotations

import contextlib
import importlib
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from meta_kernels.device.files.overlay import Overlay
from meta_kernels.running import children
from meta_kernels.running.job import Job
from meta_kernels.running.outcome import Failure, Note, Outcome, Stop
from meta_kernels.running.ranks import Call, Meetings, shared_gpus
from meta_kernels.running.worker import STOP, Spawned, Worker

_GRACE = 10.0  # seconds in which a rank that is asked to stop may report
_TICK = 0.2

OnProgress = Callable[[Outcome, float], None]


@dataclass
class _Rank:
    link: Connection
    pid: int | None
    outcome: Outcome = field(default_factory=Outcome)
    has_started: bool = False
    is_asked: bool = False  # to stop
    has_ended: bool = False


def run(job: Job, on_progress: OnProgress = lambda *_: None) -> Outcome:
    importlib.import_module("torch._dynamo")  # each fork would
    if (outcome := _attempt(job, on_progress)).stopped_by != "restart":
        return outcome
    if not job.is_quiet:
        print(
            "meta-kernels: the script needs more of autograd than in its first step, so it starts again",
            file=sys.stderr,
        )
    return _attempt(replace(job, may_restart=False), on_progress)


def _attempt(job: Job, on_progress: OnProgress) -> Outcome:
    with contextlib.ExitStack() as stack:
        overlay = Overlay()
        stack.callback(overlay.close)
        overlay.share()
        stack.enter_context(_existing(overlay.real_folders))
        supervisor = _Supervisor(job, on_progress, overlay.temp)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, supervisor.interrupt))
        try:
            supervisor.start(overlay)
            supervisor.serve()
        finally:
            supervisor.kill()
        return replace(supervisor.outcome(), files=overlay.changes())


@contextlib.contextmanager
def _existing(folders: list[str]) -> Iterator[None]:
    """The kernel can only allow writes to a cache that exists. Those that stay empty are removed again."""
    missing = set[str]()
    for folder in [each for each in folders if not each.startswith("/run")]:
        path = folder
        while not os.path.lexists(path):
            missing.add(path)
            path = os.path.dirname(path)
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    try:
        yield
    finally:
        for path in sorted(missing, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(path)


class _Supervisor:
    def __init__(self, job: Job, on_progress: OnProgress, temp: str) -> None:
        self._job, self._on_progress, self._temp = job, on_progress, temp
        self._ranks: dict[int, _Rank] = {}
        self._spares: dict[int, Connection] = {}
        self._children: list[int] = []
        self._meetings = Meetings(job.ranks)
        self._failed: Outcome | None = None  # the first that did
        self._stop: Stop | None = None
        self._began, self._deadline = time.monotonic(), math.inf

    def start(self, overlay: Overlay) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for rank in self._job.ranks:
            (ours, theirs), (self._spares[rank], spare) = Pipe(), Pipe()
            if not (pid := os.fork()):
                for link in (ours, *self._spares.values(), *[each.link for each in self._ranks.values()]):
                    link.close()
                Worker(self._job, rank, theirs, spare, overlay).run()
            self._children.append(pid)
            self._ranks[rank] = _Rank(ours, pid)
            theirs.close()
            spare.close()

    def interrupt(self, *_: Any) -> None:
        """A second one waits for no report."""
        if self._stop == "interrupt":
            self._deadline = 0
        self._stop = "interrupt"

    def serve(self) -> None:
        while running := {each.link: rank for rank, each in self._ranks.items() if not each.has_ended}:
            ready = wait(list(running), _TICK)
            for link, rank in running.items():
                if link in ready:
                    self._receive(rank)
                elif not ready and self._has_died(rank) and not link.poll():  # its workers keep the link open
                    self._lose(rank)
            seconds = time.monotonic() - self._began
            self._on_progress(self._ranks[0].outcome, seconds)
            if self._job.timeout and seconds > self._job.timeout:
                self._stop = self._stop or "timeout"
            if self._failed or self._meetings.failure or children.has_used_a_gpu(self._temp):
                self._stop = self._stop or "other_rank"
            self._stop_ranks()
            if time.monotonic() > self._deadline:
                return

    def _stop_ranks(self) -> None:
        stopped = {rank for rank, each in self._ranks.items() if each.outcome.stopped_by}
        if self._stop:
            self._deadline = min(self._deadline, time.monotonic() + _GRACE)
        for rank, each in self._ranks.items():
            if each.has_ended or each.is_asked or not each.has_started:
                continue
            if self._stop or self._meetings.is_waiting_for(rank, stopped):
                each.is_asked = True
                with contextlib.suppress(OSError):
                    each.link.send(None)  # in case it waits in a collective
                    os.kill(each.pid, STOP) if each.pid and self._stop else None

    def _receive(self, rank: int) -> None:
        state = self._ranks[rank]
        try:
            message = state.link.recv()
        except (EOFError, OSError):
            self._lose(rank)
            return
        state.has_started = True
        if isinstance(message, Call):
            for waiter, values in self._meetings.post(message).items():
                with contextlib.suppress(OSError):
                    self._ranks[waiter].link.send(values)
        elif isinstance(message, Spawned) and message.pid:
            state.pid = message.pid
        elif isinstance(message, Spawned):
            self._ranks[message.rank] = _Rank(self._spares[rank], None)
            self._meetings.ranks.append(message.rank)
            state.link.send(None)
        elif isinstance(message, Outcome):
            state.outcome = message
        else:
            self._end(rank, message[0])

    def _end(self, rank: int, outcome: Outcome) -> None:
        state = self._ranks[rank]
        state.outcome, state.has_ended, outcome.rank = outcome, True, rank
        if outcome.stopped_by == "restart":
            self._stop, self._deadline = "restart", 0
        elif outcome.failure and not self._meetings.failure:
            self._failed = self._failed or outcome
        elif outcome.finished:
            self._meetings.end(rank)

    def _has_died(self, rank: int) -> bool:
        pid = self._ranks[rank].pid
        return pid in self._children and bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))

    def _lose(self, rank: int) -> None:
        how, pid = "ended", self._ranks[rank].pid
        if pid in self._children:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)  # it may only have closed the link
            if ending := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT):
                status, has_exited = ending.si_status, ending.si_code == os.CLD_EXITED
                how = (
                    f"exited with status {status}"
                    if has_exited
                    else f"was ended by a signal ({signal.strsignal(status)})"
                )
        note = "Native code may have met a tensor without data, or this machine may have run out of memory."
        failure = Failure("unknown", "ProcessLost", f"the script's process {how} before it could report", note=note)
        self._end(rank, replace(self._ranks[rank].outcome, failure=failure))

    def kill(self) -> None:
        for pid in self._children:
            for end in (os.killpg, os.kill):
                with contextlib.suppress(OSError):
                    end(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        for link in (*self._spares.values(), *[each.link for each in self._ranks.values()]):
            link.close()

    def outcome(self) -> Outcome:
        """That of the rank that failed, or else of the fullest."""
        if self._stop == "restart":
            return Outcome(stopped_by="restart")
        outcomes = [replace(each.outcome, rank=rank) for rank, each in self._ranks.items()]
        chosen = self._failed or max(outcomes, key=lambda each: (each.memory.reserved, each.memory.allocated))
        sharing, crowding = shared_gpus(self._job, outcomes)
        failure = chosen.failure if self._failed else self._meetings.judge(outcomes)
        failure = children.failure(self._temp) or failure or crowding
        own_stops = [each.stopped_by for each in outcomes if each.stopped_by == "stop_after"]
        stop = None if failure else self._stop or next(iter(own_stops), None)
        finished = all(each.finished for each in outcomes) and not self._meetings.failure
        notes = [*sharing, *[note for each in (chosen, *outcomes) for note in each.assumptions]]
        if len(outcomes) <= max(self._ranks):
            notes.append(Note(f"the other ranks do as ranks {', '.join(map(str, self._ranks))} do"))
        if stop == "timeout" and not finished and not chosen.memory.reserved:
            failure = Failure("unknown", "TimeoutError", "the time ran out before the script used the GPU")
        return replace(
            chosen,
            failure=failure,
            finished=finished,
            stopped_by=None if finished else stop,
            assumptions=tuple(dict.fromkeys(notes)),
            ranks=tuple(self._ranks) if len(outcomes) > 1 else (),
        )
