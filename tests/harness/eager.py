"""Asks real eager PyTorch, in a child process, since a bad argument can crash a kernel."""

import gc
import os
import pickle
import signal
import warnings

from meta_kernels.testing.calls import Refusal, materialise, verdict

__all__ = ["Refusal", "materialise", "verdict", "verdicts"]


def verdicts(calls, answer=verdict):
    """A verdict for each call. It is None also where eager crashed or hung."""
    found = []
    while len(found) < len(calls):
        read, write = os.pipe()
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            _serve(calls[len(found) :], write, answer)
        os.close(write)
        with os.fdopen(read, "rb") as pipe:
            while pipe.peek(1):
                found.append(pickle.load(pipe))
        os.waitpid(child, 0)
        found += [None][: len(calls) - len(found)]
    return found


def _serve(calls, write, answer):
    try:
        gc.disable()  # a collection would copy every page of the parent
        warnings.simplefilter("ignore")
        for number in (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1)
        os.dup2(quiet, 2)
        for call in calls:
            signal.alarm(30)
            os.write(write, pickle.dumps(answer(call)))
    finally:
        os._exit(0)
