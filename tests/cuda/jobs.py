"""Runs small jobs on CUDA in forks, which are replaced when a kernel kills one. The caller must not have used CUDA."""

import os
import pickle
import signal
import tempfile
import warnings
from pathlib import Path

import torch


def run_jobs(jobs, work, workers=1, patience=20):
    """`work(job)` for each job. It is None where that crashed, or took over `patience` seconds."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (claims := folder / "claims").touch()
        running = 0
        while running or claims.stat().st_size < len(jobs):
            if running < workers and claims.stat().st_size < len(jobs):
                with warnings.catch_warnings(action="ignore"):
                    if not os.fork():
                        _serve(jobs, work, patience, claims)
                running += 1
            else:
                os.wait()
                running -= 1
        found = {}
        for path in folder.glob("*.results"):
            with path.open("rb") as file:
                while file.peek(1):
                    found.update([pickle.load(file)])
    return [found.get(index) for index in range(len(jobs))]


def _serve(jobs, work, patience, claims):
    try:
        warnings.simplefilter("ignore")
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1)
        os.dup2(quiet, 2)
        counter = os.open(claims, os.O_WRONLY | os.O_APPEND)
        with claims.with_name(f"{os.getpid()}.results").open("ab", buffering=0) as results:
            while os.write(counter, b".") and (index := os.lseek(counter, 0, os.SEEK_CUR) - 1) < len(jobs):
                torch.cuda.init()
                signal.alarm(10 * patience)
                signal.setitimer(signal.ITIMER_PROF, patience)
                result = work(jobs[index])
                results.write(pickle.dumps((index, result)))
                torch.cuda.synchronize()  # raises if a kernel has spoilt the process
    finally:
        os._exit(0)
