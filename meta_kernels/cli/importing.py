"""Finds the user's modules and what is in them."""

from __future__ import annotations

import importlib
import os
import re
import sys
from types import ModuleType
from typing import Any

from meta_kernels.cli.status import UsageError, one_line

_REFERENCE = re.compile(r"(.+\.py|[\w.]+):([^\W\d][\w.]*)")


def is_reference(target: str) -> bool:
    """Whether it reads as `package.module:name` or `path/file.py:name`, and is no file's name."""
    return _REFERENCE.fullmatch(target) is not None and not os.path.exists(target)


def import_module(name: str) -> ModuleType:
    directories = [os.getcwd()]
    if name.endswith(".py") and (os.path.isfile(name) or os.sep in name):
        if not os.path.isfile(name):
            raise UsageError(f"cannot import {name}: there is no such file")
        directory, name = os.path.split(os.path.abspath(name).removesuffix(".py"))
        directories.insert(0, directory)
    sys.path[:0] = [directory for directory in dict.fromkeys(directories) if directory not in sys.path]
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:  # a script's own exit status must not pass for ours
        raise UsageError(f"cannot import {name}: {one_line(error)}") from None


def resolve(reference: str) -> Any:
    module, _, path = reference.rpartition(":")
    found: Any = import_module(module)
    for name in path.split("."):
        if not hasattr(found, name):
            raise UsageError(f"{module} has no {path}")
        found = getattr(found, name)
    return found


def config_file(target: str) -> str | None:
    """The transformers config that the target is, or that it holds as a folder."""
    path = os.path.join(target, "config.json") if os.path.isdir(target) else target
    return path if path.lower().endswith(".json") and os.path.isfile(path) else None
