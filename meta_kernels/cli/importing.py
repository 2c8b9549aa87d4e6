"""Finds the user's modules and what is in them."""

from __future__ import annotations

import ast
import difflib
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from meta_kernels.cli.status import UsageError, one_line

_REFERENCE = re.compile(r"(?P<module>.+\.py|[\w.-]+)::?(?P<name>[^\W\d][\w.]*)(?:\((?P<args>.*)\))?")


def is_reference(target: str) -> bool:
    """Whether it reads as `package.module:name` or `path/file.py:name`, and is no file's name."""
    return _REFERENCE.fullmatch(target) is not None and not os.path.exists(target)


def is_hub_name(target: str) -> bool:
    """Whether it reads as `organization/model`, and not as a path."""
    is_file = target.lower().endswith((".pt2", ".json", ".py", ".pt", ".pth", ".safetensors"))
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", target)) and not is_file and not os.path.isdir(Path(target).parent)


def fetch_config(name: str) -> str:
    """The path of the model's config.json in the hub's cache. Nothing else is fetched."""
    try:
        return str(importlib.import_module("huggingface_hub").hf_hub_download(name, "config.json"))
    except Exception as error:
        raise UsageError(f"{name} is no file, and its config cannot be fetched: {one_line(error)}") from None


def refuse_near_misses(target: str) -> None:
    """For a target that is no reference and no config, before it is taken for an exported program."""
    if os.path.isdir(target):
        raise UsageError(f"cannot read {target}: Is a directory, and holds no config.json")
    if target.endswith(".py"):
        raise UsageError(f"name the class, function or module to run, as in {target}:Net")
    if not os.path.exists(target) and not target.lower().endswith((".pt2", ".json")):
        raise UsageError(
            f"cannot read {target}: No such file or directory. Write code as package.module:name or file.py:name, "
            "and a model of the hub as organization/model"
        )


def import_module(name: str) -> ModuleType:
    is_file = name.endswith(".py") and (os.path.isfile(name) or os.sep in name)
    if is_file and not os.path.isfile(name):
        raise UsageError(f"cannot import {name}: there is no such file")
    search_first(os.getcwd())
    try:
        return _import_file(Path(os.path.abspath(name))) if is_file else importlib.import_module(name)
    except (Exception, SystemExit) as error:  # a script's own exit status must not pass for ours
        raise UsageError(f"cannot import {name}: {one_line(error)}") from None


def _import_file(path: Path) -> ModuleType:
    """By its own name, so that its neighbours get the same module, unless that name means another."""
    search_first(str(path.parent))
    nodes = ast.walk(ast.parse(path.read_bytes(), path))
    if depth := max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0):
        root = next((up for up in path.parents[depth:] if not (up / "__init__.py").exists()), path.parent)
        search_first(str(root))  # relative imports need the package round the file
        return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    if "." not in path.stem and _is_found_at(path):
        return importlib.import_module(path.stem)
    name = re.sub(r"\W", "_", str(path))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)  # a dataclass looks its module up
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_found_at(path: Path) -> bool:
    if loaded := sys.modules.get(path.stem):
        origin = getattr(loaded, "__file__", None)
    else:
        origin = getattr(importlib.util.find_spec(path.stem), "origin", None)
    return origin is not None and os.path.isfile(origin) and path.samefile(origin)


def search_first(directory: str) -> None:
    if directory not in sys.path:
        sys.path.insert(0, directory)


def resolve(reference: str) -> Any:
    parts = _REFERENCE.fullmatch(reference)
    assert parts
    if parts["args"]:
        raise UsageError(f"give the arguments of {parts['name']} with --arg, one for each")
    found: Any = import_module(parts["module"])
    for name in parts["name"].split("."):
        if not hasattr(found, name):
            guesses = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name, dir(found), 1))
            raise UsageError(f"{parts['module']} has no {parts['name']}{guesses}")
        found = getattr(found, name)
    return found


def config_file(target: str) -> str | None:
    """The transformers config that the target is, or that it holds as a folder."""
    path = os.path.join(target, "config.json") if os.path.isdir(target) else target
    return path if path.lower().endswith(".json") and os.path.isfile(path) else None
