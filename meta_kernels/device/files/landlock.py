"""The kernel's guarantee that a thread, and all that it starts, changes no file outside some folders."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # system calls, alike on every architecture
_NO_NEW_PRIVILEGES = 38
_CHANGES = 0b1_1111_1111_0010  # to write a file, and to remove or make one of any kind
_REFER, _TRUNCATE = 1 << 13, 1 << 14  # from versions 2 and 3


def _version() -> int:
    word = ctypes.c_long
    return int(ctypes.CDLL(None).syscall(word(_CREATE_RULESET), None, word(0), word(1)))


def is_available() -> bool:
    return sys.platform == "linux" and _version() >= 2  # 1 would refuse every rename


def confine(folders: Iterable[str]) -> bool:
    """For good. False where the kernel has no Landlock."""
    if not is_available():
        return False
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    rights = _CHANGES | _REFER | (_TRUNCATE if _version() > 2 else 0)
    ruleset = libc.syscall(word(_CREATE_RULESET), struct.pack("=Q", rights), word(8), word(0))
    try:
        for folder in filter(os.path.isdir, folders):
            descriptor = os.open(folder, os.O_PATH)
            libc.syscall(word(_ADD_RULE), word(ruleset), word(1), struct.pack("=Qi", rights, descriptor), word(0))
            os.close(descriptor)
        libc.prctl(_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0))
        return bool(libc.syscall(word(_RESTRICT_SELF), word(ruleset), word(0)) == 0)
    finally:
        os.close(ruleset)
