"""Finds the functions that have jaxtyping's annotations, in files and packages."""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from meta_kernels.cli.importing import import_module, search_first
from meta_kernels.cli.status import UsageError, one_line
from meta_kernels.testing.annotations import hints
from meta_kernels.testing.annotations.calls import underlying


class Annotated(NamedTuple):
    function: FunctionType  # under its decorators
    member: Any  # as its module or class holds it
    owner: type | None


def files_in(paths: Sequence[str]) -> list[Path]:
    """Importing a file runs it, so those of a folder are taken only if they may have such annotations."""
    files: list[Path] = []
    for path in (place for given in paths for place in _places(given)):
        files += _candidates(list(_sources(path))) if path.is_dir() else [path]
    return list(dict.fromkeys(file.resolve() for file in files))


def _places(given: str) -> list[Path]:
    if os.path.isdir(given) or (os.path.isfile(given) and given.endswith(".py")):
        return [Path(given)]
    if os.path.exists(given):
        raise UsageError(f"cannot check {given}: it is not a Python file")
    search_first(os.getcwd())
    try:
        is_name = all(part.isidentifier() for part in given.split(".")) and not given.endswith(".py")
        spec = importlib.util.find_spec(given) if is_name else None
    except Exception as error:  # from importing the packages around it
        raise UsageError(f"cannot import {given}: {one_line(error)}") from None
    places = spec and (spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else None))
    if not places:
        raise UsageError(f"cannot check {given}: there is no such file, folder or package")
    return [Path(place) for place in places]


def _sources(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not (path.name.startswith(".") or path.is_symlink() or (path / "pyvenv.cfg").exists()):
            yield from _sources(path)
        elif path.suffix == ".py" and path.is_file():
            yield path


def _candidates(files: list[Path]) -> list[Path]:
    """Those that annotate a function with a name from jaxtyping, or from a file that imports it."""
    texts = {file: file.read_bytes() for file in files}
    homes = {
        file.parent.name if file.stem == "__init__" else file.stem for file in files if b"jaxtyping" in texts[file]
    }
    return [file for file, text in texts.items() if _annotates_with(text, {"jaxtyping", *homes})]


def _annotates_with(source: bytes, homes: set[str]) -> bool:
    if not any(home.encode() in source for home in homes):
        return False
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return b"jaxtyping" in source  # its import says what is wrong
    imports = [node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom))]
    paths = [f"{getattr(node, 'module', '')}.{alias.name}" for node in imports for alias in node.names]
    has_annotations = any(
        getattr(node, "returns", None) or (type(node) is ast.arg and node.annotation) for node in nodes
    )
    return has_annotations and any(homes.intersection(path.split(".")) for path in paths)


def load(file: Path) -> ModuleType:
    """A file inside a package is imported as a part of it."""
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    if root == file.parent:
        return import_module(str(file))
    if str(root) not in map(os.path.realpath, sys.path):
        search_first(str(root))
    module = import_module(".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
    if not file.samefile(module.__file__ or root):
        raise UsageError(f"cannot import it, as {module.__name__} is {module.__file__}")
    return module


def annotated_in(module: ModuleType) -> list[Annotated]:
    """In the order of the file. What it imports is left out."""
    found: dict[Any, Annotated] = {}
    owners: list[Any] = [module]
    for owner in owners:
        for member in list(vars(owner).values()):
            if issubclass(type(member), type):
                owners += [member] if member.__module__ == module.__name__ and member not in owners else []
            elif (
                type(function := underlying(member)) is FunctionType
                and function.__code__.co_filename == module.__file__
            ):
                found.setdefault(function, Annotated(function, member, None if owner is module else owner))
    annotated = [each for each in found.values() if hints.is_annotated(hints.signature_of(each.function))]
    return sorted(annotated, key=lambda each: each.function.__code__.co_firstlineno)
