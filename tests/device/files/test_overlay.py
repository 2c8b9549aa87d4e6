"""A run sees its own changes to files as eager would, and the disk does not."""

import compileall
import io
import multiprocessing
import os
import pickle
import random
import runpy
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import partial
from os import remove
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from meta_kernels import UnsupportedOp, trace, virtual_gpu
from meta_kernels.device.files import bypasses

OLD = 10**9  # when the files were last changed
NAMES = ("a", "b", "a/x", "a/y", "b/x", "a/x/z", "f", "g", "link", "link/x", "b/../g", "f/../g", "link/../f")
ACTIONS = (
    lambda p, q: p.write_text(q.name),
    lambda p, q: p.open("a").close() or p.open("a").write("more"),
    lambda p, q: p.open("x").close(),
    lambda p, q: p.open("r+").write("!"),
    lambda p, q: open(f"{p}/", "w").close(),
    lambda p, q: os.rename(p, f"{q}/"),
    lambda p, q: p.read_text(),
    lambda p, q: p.mkdir(),
    lambda p, q: os.makedirs(p, exist_ok=True),
    lambda p, q: remove(p),
    lambda p, q: p.rmdir(),
    lambda p, q: os.rmdir(f"{p}/"),
    lambda p, q: shutil.rmtree(p),
    lambda p, q: os.replace(p, q),
    lambda p, q: bool(shutil.copy2(p, q)),
    lambda p, q: p.symlink_to(q.name),
    lambda p, q: os.truncate(p, 1),
    lambda p, q: sorted(os.listdir(p)),
    lambda p, q: sorted(map(described, os.scandir(p))),
    lambda p, q: sorted(map(described, os.scandir(bytes(p)))),
    lambda p, q: (p.exists(), p.is_dir(), p.is_symlink(), os.path.exists(f"{p}/")),
    lambda p, q: p.stat().st_mtime == OLD,
    lambda p, q: os.path.relpath(p.resolve(), q),
)


def described(entry):
    kinds = [ask(follow_symlinks=follows) for ask in (entry.is_dir, entry.is_file) for follows in (True, False)]
    return entry.name, os.path.lexists(entry.path), entry.is_symlink(), kinds


def filled(folder):
    (folder / "a/x").mkdir(parents=True)
    for name in ("a/y", "a/x/z", "f"):
        (folder / name).write_text(f"old {name}")
    (folder / "link").symlink_to("a")
    for name in ("a", "a/x", "a/y", "a/x/z", "f"):
        os.utime(folder / name, (OLD, OLD))
    return folder


def tree(folder):
    paths = [Path(parent, name) for parent, *names in os.walk(folder) for name in names[0] + names[1]]
    read = lambda path: os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_text()  # noqa: E731
    return {str(path.relative_to(folder)): read(path) for path in paths}


def play(folder, seed):
    rng, outcomes = random.Random(seed), []
    for _ in range(25):
        action, p, q = rng.choice(ACTIONS), *[folder / rng.choice(NAMES) for _ in "pq"]
        try:
            outcomes.append(action(p, q))
        except (OSError, RuntimeError):  # pathlib's error for a loop of links
            outcomes.append("refused")
    return outcomes, tree(folder), sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_random_changes_come_out_as_on_a_real_disk(tmp_path):
    kept = filled(tmp_path / "kept")
    before = tree(kept)
    for seed in range(150):
        assert trace(play, kept, seed).outputs == play(filled(tmp_path / str(seed)), seed), seed
        assert tree(kept) == before, seed


def test_a_dataset_costs_no_more_calls_of_the_system_for_lying_deep(tmp_path):
    def count(folder):
        folder.mkdir(parents=True)
        for index in range(50):
            (folder / f"{index}.jpg").touch()
        with mock.patch("os.lstat", wraps=os.lstat) as lstat, virtual_gpu():
            (tmp_path / "log").touch()
            counts = []
            for _ in range(2):
                lstat.reset_mock()
                files = [entry.path for entry in os.scandir(folder) if entry.is_file()]
                counts.append(lstat.call_count)
                assert len(files) == 50 and all(map(os.path.isfile, files))
            return counts[-1], lstat.call_count

    listing, both = count(tmp_path / "a")
    assert (listing, both) == count(tmp_path / "b/c/d/e/f") and 0 < listing < 50


def test_the_report_lists_what_would_have_changed(tmp_path):
    def rotate():
        (tmp_path / "new").write_text("")
        os.rename(tmp_path / "f", tmp_path / "g")

    filled(tmp_path)
    report = trace(rotate)
    assert [(Path(each.path).name, each.action) for each in report.files] == [
        ("f", "deletes"),
        ("g", "writes"),
        ("new", "writes"),
    ]
    assert str(tmp_path / "g") in str(report) and str(tmp_path / "g") in report.to_json()


def test_other_ways_to_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with virtual_gpu():
        os.mkdir("out")
        os.chdir("out")
        np.arange(5).tofile("numbers")
        with io.FileIO("raw", "w") as raw, tempfile.NamedTemporaryFile(dir="."), tempfile.TemporaryDirectory() as temp:
            raw.write(b"1")
            Path(temp, "x").touch()
        with sqlite3.connect("log.db") as database:
            database.execute("create table losses (loss)")
        database.close()
        assert np.memmap("numbers", np.int64).sum() == 10 and Path.cwd() == tmp_path / "out"
        assert sorted(os.listdir()) == ["log.db", "numbers", "raw"]
    assert not os.listdir(tmp_path) and Path.cwd() == tmp_path


@pytest.mark.parametrize(
    "call",
    [
        partial(open, "f", "w"),
        partial(open, "new", "a"),
        partial(open, "a/y"),
        partial(io.FileIO, "f", "r+"),
        partial(os.open, "f", os.O_TRUNC),
        partial(os.remove, "f"),
        partial(os.replace, "f", "g"),
        partial(os.truncate, "f", 0),
        partial(os.mkdir, "new"),
        partial(os.symlink, "f", "new"),
        partial(sqlite3.connect, "new"),
    ],
)
def test_a_function_that_was_stored_before_cannot_get_past_the_view(call, tmp_path, monkeypatch):
    monkeypatch.chdir(filled(tmp_path))
    before = tree(tmp_path)
    with pytest.raises(UnsupportedOp, match="past the view"):
        trace(lambda: (Path("a/y").write_text("new"), call()))
    assert tree(tmp_path) == before


def test_a_link_among_bytecode_does_not_lead_past_the_view(tmp_path):
    (filled(tmp_path) / "__pycache__").mkdir()
    (tmp_path / "__pycache__/link").symlink_to(tmp_path / "f")
    with pytest.raises(UnsupportedOp, match="past the view"):
        trace(partial(open, tmp_path / "__pycache__/link", "w"))
    assert (tmp_path / "f").read_text() == "old f"


def test_a_trace_watches_for_those_only_where_the_function_holds_one(monkeypatch):
    asked = []
    monkeypatch.setattr(bypasses, "watch", lambda: asked.append(True))
    trace(lambda: os.listdir("."))
    assert not asked
    trace(lambda stored=open: None)
    assert asked


def test_a_stored_function_works_where_the_view_is_the_disk(tmp_path):
    def program(open=open):
        (tmp_path / "new").touch()
        with open(tmp_path / "f") as old, open(os.devnull, "w"), open(Path(tempfile.gettempdir(), "x"), "w"):
            return old.read()

    filled(tmp_path)
    assert trace(program).outputs == "old f"


def test_ways_that_do_not_pass_a_path_first(tmp_path, monkeypatch):
    monkeypatch.chdir(filled(tmp_path))
    before = tree(tmp_path), os.stat("f").st_mode
    with virtual_gpu():
        with open("f") as file:
            os.fchmod(file.fileno(), 0o700)
        with closing(sqlite3.connect(database="file:log.db?mode=rwc", uri=True)) as database:
            database.execute("create table losses (loss)")
        torch.UntypedStorage.from_file("f", True, 3).fill_(ord("x"))
        with torch.package.PackageExporter("a/y") as exporter:
            exporter.save_text("texts", "x", "new")
        Path("settings.py").write_text("WIDTH = 8")
        assert (Path("f").read_text(), os.stat("f").st_mode & 0o777) == ("xxx f", 0o700) and os.path.getsize("log.db")
        assert torch.package.PackageImporter("a/y").load_text("texts", "x") == "new"
        assert runpy.run_path("settings.py")["WIDTH"] == 8
    assert (tree(tmp_path), os.stat("f").st_mode) == before


def test_a_download_cache_is_real(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    assert not trace((tmp_path / "config.json").touch).files and os.listdir(tmp_path) == ["config.json"]


def test_a_pool_can_be_handed_a_file_function():
    with virtual_gpu():
        assert all(pickle.loads(pickle.dumps(each)) is each for each in (os.remove, open, torch.load))


def in_new_python(method, path):
    process = multiprocessing.get_context(method).Process(target=os.mkdir, args=(path,))
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize(
    "touch",
    [
        lambda path: subprocess.run(["touch", path], capture_output=True).returncode,
        lambda path: os.waitpid(os.posix_spawnp("touch", ["touch", path], os.environ), 0)[1],
        partial(in_new_python, "spawn"),
        partial(in_new_python, "forkserver"),
    ],
)
def test_another_program_cannot_write(touch, tmp_path):
    report = trace(lambda: touch(tmp_path / "new"))
    is_confined = "cannot write" in report.assumptions[-1].reason
    assert bool(report.outputs) == is_confined == (not os.listdir(tmp_path))


def test_a_package_with_bytecode_can_be_copied_moved_and_deleted(tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/helper.py").write_text("WIDTH = 1")
    compileall.compile_dir(tmp_path, quiet=1)
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.chdir(tmp_path)
    with virtual_gpu() as gpu:
        shutil.copytree("package", "runs/code")
        os.rename("package", "old")
        shutil.rmtree("old")
        Path("runs/code/new.py").touch()
        assert compileall.compile_dir("runs", quiet=1)
        assert os.listdir() == ["runs"] and len(os.listdir("runs/code/__pycache__")) == 2
    assert sorted(tmp_path.rglob("*")) == before and len(gpu.files) == 3


@pytest.mark.parametrize("mmap", [False, True])
def test_a_checkpoint_that_is_rotated_loads_under_its_new_name(mmap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"step": 9, "weight": torch.ones(2)}, "last.pt")
    with virtual_gpu():
        os.rename("last.pt", "previous.pt")
        torch.save({"step": 99}, "last.pt")
        assert [torch.load(name, mmap=mmap)["step"] for name in ("previous.pt", "last.pt")] == [9, 99]


def test_the_current_folder_can_be_renamed(tmp_path, monkeypatch):
    monkeypatch.chdir(filled(tmp_path) / "a/x")
    with virtual_gpu():
        os.rename(tmp_path / "a", tmp_path / "b")
        assert Path.cwd() == tmp_path / "b/x" and Path("z").read_text() == "old a/x/z"
    assert Path.cwd() == tmp_path / "a/x"


@pytest.mark.parametrize(
    "call",
    [
        lambda database: database.execute("vacuum into 'copy.db'"),
        lambda database: database.cursor().execute("attach ? as other", ["copy.db"]),
        lambda database: database.executescript("attach 'copy.db' as other; create table other.t (a)"),
    ],
)
def test_sql_that_names_a_file_is_refused(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with virtual_gpu(), closing(sqlite3.connect("log.db")) as database:
        database.executescript("create table t (a); vacuum; attach ':memory:' as scratch")
        with pytest.raises(UnsupportedOp, match="past the view"):
            call(database)
    assert not os.listdir(tmp_path)
