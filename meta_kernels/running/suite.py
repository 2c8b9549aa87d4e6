"""pytest's hooks for `--virtual-gpu` and its marker. They are registered only once one of those is used."""

from __future__ import annotations

import contextlib
import re
import sys
import traceback
from collections.abc import Generator, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

import pytest

from meta_kernels.compat.patching import Rollback
from meta_kernels.core.scope import Scope
from meta_kernels.core.target import target
from meta_kernels.device.gpu import Machine, running_on
from meta_kernels.device.patches import classes
from meta_kernels.device.state.frames import innermost
from meta_kernels.running.failures import NEEDS_A_GPU
from meta_kernels.running.suite_session import GAPS, NO_WARNING, RUNNERS, UNKNOWN_WARNINGS, Stop, SuiteSession

_NO_CUDA_BUILD = "Torch not compiled with CUDA"  # torch raises it as an AssertionError
_OUR_CLASS = re.compile(r"<class 'meta_kernels\.(device|tensors)\.[\w.]+'>")
_NOT_RAISED = re.compile(r"DID NOT RAISE|\w+ not raised")  # pytest's words, and unittest's
_NOT_WARNED = re.compile(r"DID NOT WARN|\w+ not triggered")


class Suite:
    """`default` is the machine of the flag, which is on whenever no marker names another."""

    def __init__(self, default: Machine | None) -> None:
        self._default = default
        self._sessions: dict[Machine, SuiteSession] = {}
        self._session: SuiteSession | None = None
        self._stack = contextlib.ExitStack()
        self._spoilt: dict[pytest.FixtureDef[Any], Stop] = {}  # fixtures that went on past a stop
        self._trusting: dict[pytest.FixtureDef[Any], list[str]] = {}  # what each fixture may rest on
        self._steps = 0  # that the session had before this test
        self.switch(default)

    def switch(self, machine: Machine | None) -> None:
        if (machine is None and self._session is None) or self._sessions.get(machine, 0) is self._session:  # type: ignore[arg-type]
            return
        self._session = None
        self._stack.close()
        if machine is not None:
            self._stack.enter_context(target(machine.card))
            session = self._sessions.get(machine)
            scope = self._stack.enter_context(session.scope if session else Scope())
            session = self._sessions[machine] = session or SuiteSession(scope, machine.gpus, machine.capacity)
            self._stack.enter_context(running_on(session, has_own_files=False))
            self._stack.callback((rollback := Rollback()).run)
            session.watch(rollback)
            self._session = session

    def _machine_for(self, item: pytest.Item) -> Machine | None:
        if (mark := item.get_closest_marker("virtual_gpu")) is None:
            return self._default
        flags = {"gpu": self._default.card, "count": self._default.gpus} if self._default else {"gpu": "A100"}
        try:
            if len(mark.args) > 1:
                raise TypeError("count and capacity are keywords")
            return Machine.of(**flags | dict(zip(["gpu"], mark.args, strict=False)) | dict(mark.kwargs))
        except (TypeError, ValueError) as error:
            raise pytest.fail.Exception(f"bad virtual_gpu marker: {error}", pytrace=False) from None

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        if (session := self._session) is None:
            yield
            return
        outer, session.is_watching = session.is_watching, True
        try:
            yield
        finally:
            session.is_watching = outer

    def pytest_report_header(self) -> list[str]:
        return [f"virtual GPU: {self._default.gpus} x {self._default.card.name}"] if self._default else []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with self._watching():
            report = yield
        if self._session:
            if stop := self._session.first_stop():
                _skip(report, stop, collector.path)
                report.result = []
            self._session.forget_stops()
        return report

    def pytest_collection_finish(self) -> None:
        """pytest has its own loader for the modules whose assertions it rewrites."""
        for module in list(sys.modules.values()) if self._session else ():
            classes.show_in(module, self._session.rollback)  # type: ignore[union-attr]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            self.switch(self._default)

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside pytest's capture of the output
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self.switch(self._machine_for(item))
        if session := self._session:
            filters = [text for mark in item.own_markers if mark.name == "filterwarnings" for text in mark.args]
            session.start_test(has_own_filters=any(text.startswith("error") for text in filters))
            self._steps = len(session.log.run.steps)
        with self._watching():
            result = yield
        for fixture, stop in self._spoilt.items():
            if session and fixture.argname in getattr(item, "fixturenames", ()):
                session.stopped = session.stopped or stop
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        with self._watching():
            return (yield)

    pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        session = self._session
        is_clean = session is not None and session.first_stop() is None
        result = yield
        if session and is_clean and (stop := session.first_stop()):
            self._spoilt[fixturedef] = stop
        if session:
            self._trusting[fixturedef] = session.trusted()
        return result

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._spoilt.pop(fixturedef, None)
        self._trusting.pop(fixturedef, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        """It goes around the other plugins' hooks, so that an expected failure is skipped as well."""
        if (session := self._session) is None:
            return (yield)
        is_subtest, session.is_watching = session.is_watching, False
        try:
            stop = session.first_stop()  # before the tracebacks are cut
            report = yield
            if stop := stop or (call.excinfo and self._excuse(session, call.excinfo.value)):
                _skip(report, stop, item.path)
                if call.excinfo:
                    _free_variables(call.excinfo.tb)
            elif call.when == "call" and not call.excinfo and not is_subtest:
                self._qualify_pass(session, item, report)
        finally:
            session.is_watching = is_subtest
            if not is_subtest:  # what comes after a subtest may rest on it
                session.forget_stops()
        return report

    def _qualify_pass(self, session: SuiteSession, item: pytest.Item, report: Any) -> None:
        """For a test that has raised nothing. The summary reads `virtual_gpu_trusted`, which xdist hands on."""
        names = getattr(item, "fixturenames", ())
        inherited = [line for fixture, lines in self._trusting.items() if fixture.argname in names for line in lines]
        trusted = list(dict.fromkeys(inherited + session.trusted()))
        if stop := session.doubt_of_pass():
            _skip(report, stop, item.path)
        elif trusted and report.failed:  # it was expected to fail
            place = str(item.path), (item.location[1] or 0) + 1
            _skip(report, Stop(f"it could not be checked that {trusted[-1]}", [place]), item.path)
        elif trusted:
            on_values = [line for line in trusted if line != NO_WARNING]
            report.virtual_gpu_trusted = {"unchecked preconditions": on_values} if on_values else {}
            report.virtual_gpu_trusted |= {"kernels not warning": []} if NO_WARNING in trusted else {}
            report.sections.append(("Taken on trust by the virtual GPU", "\n".join(trusted)))

    def _excuse(self, session: SuiteSession, failure: BaseException) -> Stop | None:
        """Why the failure may not be one on the card."""
        if isinstance(failure, GAPS):  # a wider fixture's error is raised again for each test
            return Stop.at(failure) if getattr(failure, "report", None) is None else None
        places = Stop.at(failure).places
        if not isinstance(failure, (Exception, pytest.fail.Exception)):
            return None
        if session.has_spawned:
            return Stop("a process that is spawned has no virtual GPU", places)
        if ours := _OUR_CLASS.search(str(failure)):
            return Stop(f"the test has met {ours[0]} in place of torch's", places)
        if not isinstance(failure, (AssertionError, pytest.fail.Exception)) or _NO_CUDA_BUILD in str(failure):
            found = NEEDS_A_GPU.search(str(failure))
            return Stop(f"the test needs a real GPU: {found[0]}", places) if found else None
        may_be_warning = re.search(r"Warning|\bException", str(failure))
        trusted = [each.reason for each in session.scope.assumptions if each.reason != NO_WARNING or may_be_warning]
        if _NOT_RAISED.match(str(failure)) and trusted:
            return Stop(f"it could not be checked that {trusted[-1]}", places)
        if _NOT_WARNED.match(str(failure)) and len(session.log.run.steps) > self._steps:
            return Stop(UNKNOWN_WARNINGS, places)
        return session.doubt


def _free_variables(stack: TracebackType) -> None:
    """On the card the test would have returned, and the next one would have its memory."""
    traceback.clear_frames(stack)
    for frame, _ in traceback.walk_tb(stack):
        frame.f_locals  # noqa: B018  # before Python 3.13 it is a copy, which reading brings up to date


def _skip(report: Any, stop: Stop, test_file: Path) -> None:
    """It is reported at the test's own line, and the reason names a line further in."""
    inner = innermost([place for place in stop.places if RUNNERS.isdisjoint(Path(place[0]).parts)])
    own = [place for place in stop.places if place[0] == str(test_file)]
    file, line = own[-1] if own else (inner.file or str(test_file), inner.line or 0)
    where = f" (at {inner.file}:{inner.line})" if inner.file not in (None, file) else ""
    report.outcome, report.longrepr = "skipped", (file, line, f"Skipped: virtual GPU: {stop.reason}{where}")
    vars(report).pop("wasxfail", None)
