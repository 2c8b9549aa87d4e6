"""Modules and scripts are found and read in the view of the disk."""

import importlib.util
import os
import runpy
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from meta_kernels import trace, virtual_gpu


def test_a_module_that_is_written_can_be_imported(tmp_path, monkeypatch):
    def program():
        (tmp_path / "made_package").mkdir()
        (tmp_path / "made_package" / "__init__.py").touch()
        (tmp_path / "made_package" / "settings.py").write_text("WIDTH = 8")
        return importlib.import_module("made_package.settings").WIDTH

    monkeypatch.syspath_prepend(tmp_path)
    assert trace(program).outputs == 8 and not os.listdir(tmp_path)
    del sys.modules["made_package"], sys.modules["made_package.settings"]


def test_imports_see_the_view_in_the_order_of_the_path(tmp_path, monkeypatch):
    for name in ("shadowed", "deleted", "renamed"):
        (tmp_path / f"{name}.py").write_text("WIDTH = 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "first")
    with mock.patch.dict(sys.modules), virtual_gpu():
        os.makedirs("first/namespace")
        Path("first/shadowed.py").write_text("WIDTH = 2")
        Path("first/namespace/part.py").write_text("WIDTH = 3")
        os.remove("deleted.py")
        os.rename("renamed.py", "new_name.py")
        assert [importlib.import_module(name).WIDTH for name in ("shadowed", "namespace.part", "new_name")] == [2, 3, 1]
        assert not importlib.util.find_spec("deleted") and not importlib.util.find_spec("renamed")
    assert importlib.util.find_spec("shadowed").origin == str(tmp_path / "shadowed.py")
    assert not importlib.util.find_spec("namespace")


@pytest.mark.parametrize("entry", ["../package", "link"])
def test_an_import_follows_a_path_that_only_the_view_has(entry, tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/reached.py").write_text("WIDTH = 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(entry)
    with mock.patch.dict(sys.modules), virtual_gpu():
        os.mkdir("run")
        os.chdir("run")
        os.symlink(tmp_path / "package", "link")
        assert importlib.import_module("reached").WIDTH == 1


def test_a_script_that_was_rewritten_or_renamed_is_run_as_it_is_now(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("config.py", "old.py"):
        Path(name).write_text("RATE = 1")
    with virtual_gpu():
        Path("config.py").write_text("RATE = 2")
        os.rename("old.py", "new.py")
        assert [runpy.run_path(name)["RATE"] for name in ("config.py", "new.py")] == [2, 1]
        with pytest.raises(FileNotFoundError):
            runpy.run_path("old.py")


@pytest.mark.parametrize("inside", ["", "src"])
def test_a_zip_that_is_written_can_be_imported(inside, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "code.zip" / inside)
    with virtual_gpu():
        with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
            archive.writestr(os.path.join(inside, "zipped/__init__.py"), "")
            archive.writestr(os.path.join(inside, "zipped/settings.py"), "WIDTH = 8")
        assert importlib.import_module("zipped.settings").WIDTH == 8
    del sys.modules["zipped"], sys.modules["zipped.settings"]
