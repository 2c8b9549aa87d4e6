"""Where a program's changes to files are kept. All of it is in a folder, so that forked processes share it."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from meta_kernels.device.threads import off_device
from meta_kernels.report.rows import FileChange

_MOVED = "/./././"  # a link whose target starts so stands for a real file that was renamed, which spares a copy
_SYSTEM = ("/dev", "/proc", "/sys", "/run/shm")
_IN_SYSTEM = tuple(folder + os.sep for folder in _SYSTEM)
_CACHE_VARIABLES = """
    HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_DATASETS_CACHE HF_MODULES_CACHE HF_XET_CACHE TORCH_HOME
    TORCH_EXTENSIONS_DIR TRITON_CACHE_DIR TIKTOKEN_CACHE_DIR KAGGLEHUB_CACHE
"""
_CACHES = ("huggingface", "torch", "torch_extensions", "kagglehub", "matplotlib")
_MAX_LINKS = 40


def os_error(code: int, path: Any) -> OSError:
    return OSError(code, os.strerror(code), path)


def is_bytecode(path: str) -> bool:
    return "__pycache__" in path.split(os.sep)[-2:]


class Overlay:
    """Its methods take absolute paths without links, as `resolve` gives them, and must be called off the device.

    In its folder, `files` mirrors what was written, and `gone` has a file for each real path that was deleted.
    """

    def __init__(self) -> None:
        self._root: str | None = None  # made on the first change
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._final: tuple[FileChange, ...] | None = None
        self._start = os.getcwd()
        self._folders: set[str] = set()  # those of the disk that were reached with no link, and that only others change
        self.opened: dict[int, str] = {}  # paths, by descriptor

    @cached_property
    def real_folders(self) -> list[str]:
        """Devices, shared memory, and the caches of downloads and builds."""
        cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        named = [*[os.path.join(cache, name) for name in _CACHES], "~/.triton"]
        named += filter(None, [sys.pycache_prefix, *map(os.environ.get, _CACHE_VARIABLES.split())])
        found = [os.path.realpath(os.path.expanduser(folder)) for folder in named]
        # A cache that was set to `.` or `~` holds the user's own files too.
        return [
            *_SYSTEM,
            *[each for each in found if not _is_in(self._start, each) and each != os.path.expanduser("~")],
        ]

    def share(self) -> str:
        """Its folder, which must exist before another process can use it."""
        with self._lock:
            if self._root is None:
                root = off_device(lambda: os.path.realpath(tempfile.mkdtemp(prefix="meta-kernels-")))
                off_device(lambda: os.mkdir(os.path.join(root, "tmp")))
                self._root = root
        return self._root

    @property
    def temp(self) -> str:
        """The program's temp folder. It is a real one, so that native code finds what is in it."""
        return os.path.join(self.share(), "tmp")

    def is_real(self, path: str) -> bool:
        is_temp = self._root is not None and _is_in(path, self.temp)
        return is_temp or any(_is_in(path, each) for each in self.real_folders)

    @property
    def is_empty(self) -> bool:
        return self._root is None

    @property
    def is_shared_with_parent(self) -> bool:
        return os.getpid() != self._owner

    def cwd(self) -> str:
        return self.shown(os.getcwd())

    def shown(self, path: str) -> str:
        """The name that the program has for a real path."""
        files = self._root and f"{self._root}{os.sep}files"
        return path.removeprefix(files) or os.sep if files and _is_in(path, files) else path

    def resolve(self, path: Any, *, follows: bool = True, dir_fd: int | None = None) -> str:
        if not (given := os.fsdecode(path)):
            raise os_error(errno.ENOENT, path)
        if not os.path.isabs(given):
            given = os.path.join(self.cwd() if dir_fd is None else self.folder(dir_fd), given)
        (done, pending), links = self._split(self.shown(given)), 0
        while pending:
            if (name := pending.pop()) in ("", "."):
                continue
            parent, done = done, os.path.dirname(done) if name == ".." else os.path.join(done, name)
            if not (follows or pending) or (done + os.sep).startswith(_IN_SYSTEM):  # those lead to pipes and terminals
                continue
            if (kind := _kind(found := self.locate(done))) == stat.S_IFDIR:
                if found == done and not self.is_real(done):
                    self._folders.add(done)
            elif kind == stat.S_IFLNK:
                if (links := links + 1) > _MAX_LINKS:
                    raise os_error(errno.ELOOP, path)
                target = self.shown(os.readlink(found))
                done = os.path.splitdrive(done)[0] + os.sep if os.path.isabs(target) else parent
                pending += target.split(os.sep)[::-1]
            elif pending and (kind or ".." in pending):
                raise os_error(errno.ENOTDIR if kind else errno.ENOENT, path)
        return done

    def _split(self, path: str) -> tuple[str, list[str]]:
        """The longest start that is known to have no link, and the other names, the last first."""
        drive, rest = os.path.splitdrive(path)
        rest, names = rest.replace("/", os.sep), []
        while rest:
            rest, _, name = rest.rpartition(os.sep)
            names.append(name)
            if drive + rest in self._folders and not self._is_hidden(drive + rest):
                return drive + rest, names
        return drive + os.sep, names

    def folder(self, descriptor: int) -> str:
        return self.opened.get(descriptor) or self.shown(os.readlink(f"/proc/self/fd/{descriptor}"))

    def locate(self, path: str) -> str:
        """The real path that holds it, or one that does not exist."""
        if self._root is None:
            return path
        if not (kind := _kind(upper := self._upper(path))):
            return upper if self._is_hidden(path) else path
        if kind == stat.S_IFLNK and (target := os.readlink(upper)).startswith(_MOVED):
            return target.removeprefix(_MOVED[:-1])
        return path if kind == stat.S_IFDIR and self._shows_real(path) and os.path.isdir(path) else upper

    def readable(self, given: Any) -> str:
        """For any path: one that names its file both on the disk and in the view, so code may read it either way."""
        return path if self.locate(path := self.resolve(given)) == path else self._upper(path)

    def is_touched(self, path: str) -> bool:
        """Whether the view may differ from the disk there, or below."""
        return bool(_kind(self._upper(path)) or _kind(self._marker(path))) or self._is_hidden(path)

    def mirrored_times(self, folder: str) -> os.stat_result | None:
        """For a folder of the disk: the times that the program's changes have given it."""
        with contextlib.suppress(OSError):
            return os.lstat(self._upper(folder))
        return None

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.locate(path))

    def is_folder(self, path: str) -> bool:
        return _kind(self.locate(path)) == stat.S_IFDIR

    def entries(self, path: str) -> dict[str, os.DirEntry[str]]:
        """By name. One that is a link may stand for a file that was renamed."""
        listed = _entries(found := self.locate(path))
        if found == path and self._root is not None:
            with contextlib.suppress(OSError):
                for name, marker in _entries(self._marker(path)).items():
                    if marker.is_file():
                        listed.pop(name, None)
            with contextlib.suppress(OSError):
                listed |= _entries(self._upper(path))
            if path == os.path.dirname(self._root):
                listed.pop(os.path.basename(self._root), None)
        return listed

    def writable(self, path: str, *, keeps: bool = True, is_forced: bool = False) -> str:
        """The real path to write in its place. `keeps` copies what it holds, and `is_forced` spares no cache."""
        if self.is_real(path) and not (is_forced and not path.startswith((self.share(), *_SYSTEM))):
            return path
        found, upper = self.locate(path), self._upper(path)
        if found == upper and os.path.lexists(upper):
            return upper
        if not os.path.lexists(found):
            self._check_parent(path)
        elif not (os.path.isfile(found) or os.path.isdir(found)):  # such as a pipe
            return found
        elif not os.access(found, os.W_OK):
            raise os_error(errno.EACCES, path)
        folder = self._mirror_folder(path if os.path.isdir(found) else os.path.dirname(path))
        if os.path.isfile(found):
            with _keeping_times(folder):
                _discard(upper)
                shutil.copy2(found, upper) if keeps else os.close(os.open(upper, os.O_CREAT, os.stat(found).st_mode))
        return upper

    def _mirror_folder(self, path: str) -> str:
        """A real folder's mirror starts with its times, which the system then moves on as it would the folder's."""
        if not os.path.isdir(upper := self._upper(path)):
            parent = os.path.dirname(path)
            with _keeping_times(self.share() if parent == path else self._mirror_folder(parent)):
                os.makedirs(upper, exist_ok=True)
            _set_times(upper, os.stat(path))
        return upper

    def new(self, path: str) -> str:
        """The real path at which to make it."""
        if self.exists(path):
            raise os_error(errno.EEXIST, path)
        if any(_is_in(folder, path) for folder in self.real_folders):  # such as ~/.cache
            return path
        return self.writable(path)

    def remove(self, path: str) -> None:
        """Whatever it is, with all that is in it."""
        self._check_parent(path)
        if self._root is not None:
            _discard(self._upper(path))
        if self.is_real(path):
            _discard(path)
        elif self._shows_real(path):
            _discard(marker := self._marker(path))
            os.makedirs(os.path.dirname(marker), exist_ok=True)
            open(marker, "w").close()
            os.utime(self._mirror_folder(os.path.dirname(path)))

    def move(self, source: str, target: str) -> None:
        """Nothing may be at the target."""
        self._put(source, target)
        with contextlib.suppress(FileNotFoundError):  # the current folder may have been deleted
            if _is_in(cwd := self.cwd(), source):
                os.chdir(self.locate(target + cwd.removeprefix(source)))
        self.remove(source)

    def _put(self, source: str, target: str) -> None:
        found = self.locate(source)
        if _kind(found) == stat.S_IFDIR:
            times = self.mirrored_times(source) or os.stat(found)
            os.mkdir(made := self.new(target))
            for name in self.entries(source):
                self._put(os.path.join(source, name), os.path.join(target, name))
            _set_times(made, times)
        elif self.is_real(source) or found == self._upper(source):
            shutil.move(found, self.new(target))
        elif self.is_real(target) or os.path.islink(found):
            shutil.copy2(found, self.new(target), follow_symlinks=False)
        else:
            os.symlink(_MOVED[:-1] + found, self.new(target))

    def changes(self) -> tuple[FileChange, ...]:
        if self._final is not None or self._root is None:
            return self._final or ()
        return off_device(self._changes)

    def close(self) -> None:
        if self._root is not None and not self.is_shared_with_parent:
            self._final = self.changes()
            off_device(self._delete)

    def _delete(self) -> None:
        with contextlib.suppress(OSError):
            if self.cwd() != os.getcwd() or _is_in(os.getcwd(), self.share()):
                os.chdir(self._start)
        shutil.rmtree(self.share(), ignore_errors=True)

    def _changes(self) -> tuple[FileChange, ...]:
        written = set(_files_in(self._upper(""), os.sep))
        deleted = {path for path in _files_in(self._marker(""), os.sep) if not self.exists(path)}
        written.update(_files_in(self.temp, tempfile.gettempdir()))
        listed = sorted(path for path in written | deleted if not is_bytecode(path))
        return tuple(FileChange(path, "writes" if path in written else "deletes") for path in listed)

    def _upper(self, path: str) -> str:
        return self._mirror("files", path)

    def _marker(self, path: str) -> str:
        return self._mirror("gone", path)

    def _mirror(self, folder: str, path: str) -> str:
        return os.sep.join((self._root or self.share(), folder, path.replace(":", "", os.name == "nt").lstrip(os.sep)))

    def _is_hidden(self, path: str) -> bool:
        try:
            return self._root is not None and stat.S_ISREG(os.lstat(self._marker(path)).st_mode)
        except OSError as error:
            return error.errno == errno.ENOTDIR  # a folder above it is

    def _shows_real(self, path: str) -> bool:
        return os.path.lexists(path) and not self._is_hidden(path)

    def _check_parent(self, path: str) -> None:
        parent = self.locate(os.path.dirname(path))
        if not os.path.isdir(parent):
            raise os_error(errno.ENOTDIR if os.path.exists(parent) else errno.ENOENT, path)
        if not os.access(parent, os.W_OK):
            raise os_error(errno.EACCES, path)


def _is_in(path: str, folder: str) -> bool:
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", os.sep)


def _kind(path: str) -> int:
    """As `stat.S_IFMT` gives it, or 0 if nothing is there."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode)
    except OSError:
        return 0


def _set_times(path: str, times: os.stat_result) -> None:
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


@contextlib.contextmanager
def _keeping_times(folder: str) -> Iterator[None]:
    times = os.stat(folder)
    yield
    _set_times(folder, times)


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    return {entry.name: entry for entry in os.scandir(folder)}


def _discard(path: str) -> None:
    if (kind := _kind(path)) == stat.S_IFDIR:
        shutil.rmtree(path)
    elif kind:
        os.unlink(path)


def _files_in(folder: str, name: str) -> Iterator[str]:
    """With `name` in place of the folder's."""
    for parent, _, files in os.walk(folder):
        for file in files:
            if os.path.isfile(path := os.path.join(parent, file)) or os.path.islink(path):  # and no socket
                yield os.path.normpath(os.path.join(name, os.path.relpath(path, folder)))
