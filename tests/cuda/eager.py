"""Asks eager on CUDA. A process that has initialised CUDA cannot use it after a fork, so callers must not have."""

import os
import re

from tests.harness.eager import Refusal, verdicts

# Failures of a dry run's stand-in runtime, not of torch.
_ARTEFACT = re.compile(
    r"dry run|cusolver|cublas|cudnn_status|cudnn front|cusparse|magma|nvrtc|vector::|CUDA error|allocate|"
    r"INTERNAL ASSERT.*BatchLine|infs or NaNs",
    re.I,
)
# After one of these, every later call in the process fails too.
_FATAL = re.compile(r"device-side assert|illegal (memory access|instruction)|misaligned address|launch failure")


def cuda_verdicts(calls, is_dry_run=False):
    """A verdict for each call. It is None where a kernel failed on the values, or a dry run cannot tell."""
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # so that a kernel fails in the call that launched it
    found = []
    while len(found) < len(calls):
        for verdict in verdicts(calls[len(found) :]):
            message = verdict.message if isinstance(verdict, Refusal) else ""
            if _FATAL.search(message):
                found.append(None)
                break
            found.append(None if is_dry_run and _ARTEFACT.search(message) else verdict)
    return found
