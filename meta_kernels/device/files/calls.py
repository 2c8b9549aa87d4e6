"""Python's functions on files, on an overlay."""

from __future__ import annotations

import builtins
import errno
import io
import os
import stat
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from meta_kernels.compat import stdlib
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Everywhere, Patch, Replacement
from meta_kernels.device.files import sizes
from meta_kernels.device.files.overlay import Overlay, os_error
from meta_kernels.device.threads import THREAD, in_lane, lookalike, off_device, on_device

WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def current_overlay() -> Overlay | None:
    session = THREAD.lane.session
    return session.log.overlay if session else None


def on_overlay(call: Callable[..., Any]) -> Replacement:
    """`call` gets the overlay and the original, and sees the real disk. Its errors name the path that was given."""

    def patched(overlay: Overlay, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return off_device(lambda: call(overlay, original, *args, **kwargs))
        except OSError as error:
            if error.filename is not None and args and isinstance(args[0], (str, bytes, os.PathLike)):
                error.filename = os.fspath(args[0])
            raise

    return on_device(patched, current_overlay)


def _changes() -> list[Change]:
    calls: dict[str, Callable[..., Any]] = {
        "stat access statvfs getxattr listxattr": partial(_read, True),
        "lstat readlink": partial(_read, False),
        "chmod chown utime truncate setxattr removexattr": _change,
        "fchmod fchown": _change_open,
        "mkdir mkfifo mknod": _make,
        "symlink": _symlink,
        "link": _link,
        "open": _open,
        "remove unlink": partial(_remove, False),
        "rmdir": partial(_remove, True),
        "rename replace": _rename,
        "listdir": _listdir,
        "scandir": _scandir,
        "chdir": partial(_read, True),
        "getcwd": lambda overlay, _: overlay.cwd(),
    }
    patches = [
        Patch(os, name, on_overlay(call))
        for names, call in calls.items()
        for name in names.split()
        if hasattr(os, name)
    ]
    patches += [
        Patch(builtins, "open", on_device(partial(_with_opener, 7), current_overlay)),
        Patch(io, "FileIO", lookalike(partial(_with_opener, 3))),
        Patch(io, "open_code", on_device(lambda overlay, _, path: open(path, "rb"), current_overlay)),  # noqa: SIM115
        Patch(tarfile.TarFile, "gettarinfo", on_device(sizes.as_stored)),
        Patch(tempfile, "gettempdir", on_overlay(lambda overlay, _: overlay.temp)),
    ]
    return [Everywhere(patches), stdlib.rebind_early, Patch(*stdlib.sockets_folder(), on_overlay(_for_sockets))]


FEATURE = Feature("The view of the disk", _changes)


def _for_sockets(overlay: Overlay, original: Any) -> Any:
    """multiprocessing keeps this folder until its process ends."""
    if not overlay.is_shared_with_parent:
        overlay.real_folders.append(folder := original())
        return folder
    return stdlib.use_for_sockets(overlay.temp)


def _read(follows: bool, overlay: Overlay, original: Any, path: Any, *args: Any, **options: Any) -> Any:
    if overlay.is_empty or isinstance(path, int):
        return original(path, *args, **options)
    follows = follows and options.get("follow_symlinks", True)
    found = overlay.locate(overlay.resolve(path, follows=follows, dir_fd=options.pop("dir_fd", None))) if path else path
    result = original(_like(path, found), *args, **options)
    if type(result) is not os.stat_result:
        return result
    if found.startswith(overlay.share()):
        return sizes.in_full(found, result)
    times = stat.S_ISDIR(result.st_mode) and overlay.mirrored_times(found)
    return _with_times(result, times) if times and times.st_mtime_ns != result.st_mtime_ns else result


def _with_times(found: os.stat_result, times: os.stat_result) -> os.stat_result:
    (fields, named), (later_fields, later_named) = [cast(Any, each.__reduce__()[1]) for each in (found, times)]
    named |= {name: value for name, value in later_named.items() if "time" in name}
    return os.stat_result((*fields[: stat.ST_ATIME], *later_fields[stat.ST_ATIME :]), named)


def _like(given: Any, path: Any) -> Any:
    return os.fsencode(path) if isinstance(given, bytes) else path


def _change(overlay: Overlay, original: Any, path: Any, *args: Any, **options: Any) -> Any:
    if isinstance(path, int):
        return _change_open(overlay, original, path, *args, **options)
    place = overlay.resolve(path, follows=options.get("follow_symlinks", True), dir_fd=options.pop("dir_fd", None))
    os.lstat(found := overlay.locate(place))
    return None if os.path.islink(found) else original(overlay.writable(place), *args, **options)


def _change_open(overlay: Overlay, original: Any, fd: int, *args: Any, **options: Any) -> Any:
    """A descriptor that was opened for reading may be the real file's."""
    try:
        is_on_disk = os.path.samestat(os.fstat(fd), os.stat(place := overlay.folder(fd)))
    except OSError:
        is_on_disk = False
    if not is_on_disk or overlay.is_real(place) or original.__name__ == "truncate":
        return original(fd, *args, **options)
    copy = os.open(overlay.writable(place), os.O_RDONLY)
    try:
        return original(copy, *args, **options)
    finally:
        os.close(copy)


def _make(overlay: Overlay, original: Any, path: Any, *args: Any, dir_fd: int | None = None, **options: Any) -> None:
    original(overlay.new(overlay.resolve(path, follows=False, dir_fd=dir_fd)), *args, **options)


def _symlink(overlay: Overlay, original: Any, src: Any, dst: Any, *args: Any, **options: Any) -> None:
    _make(overlay, partial(original, src), dst, *args, **options)


def _link(
    overlay: Overlay, original: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **_: Any
) -> None:
    """A link to the real file would let a write through."""
    source = overlay.writable(place) if overlay.exists(place := overlay.resolve(src, dir_fd=src_dir_fd)) else place
    _make(overlay, partial(original, source), dst, dir_fd=dst_dir_fd)


def _open(
    overlay: Overlay, original: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
) -> int:
    if overlay.is_empty and not flags & WRITES and dir_fd is None:
        overlay.opened.pop(descriptor := original(path, flags, mode), None)
        return descriptor  # type: ignore[no-any-return]
    place = overlay.resolve(path, follows=not flags & (os.O_EXCL | getattr(os, "O_NOFOLLOW", 0)), dir_fd=dir_fd)
    exists = overlay.exists(place)
    if flags & os.O_CREAT and _names_a_folder(path):
        raise os_error(errno.EISDIR, path)
    if exists and flags & os.O_CREAT and flags & os.O_EXCL:
        raise os_error(errno.EEXIST, path)
    is_written = flags & WRITES and (exists or flags & os.O_CREAT)
    descriptor = original(
        overlay.writable(place, keeps=not flags & os.O_TRUNC) if is_written else overlay.locate(place), flags, mode
    )
    overlay.opened[descriptor] = place
    return descriptor  # type: ignore[no-any-return]


def _names_a_folder(path: Any) -> bool:
    return os.fsdecode(path).endswith(os.sep)


def _entry(overlay: Overlay, path: Any, dir_fd: int | None) -> str:
    """For a call that changes a folder's entry. It follows no link there, even before a slash."""
    place = overlay.resolve(os.fsdecode(path).rstrip(os.sep) or path, follows=False, dir_fd=dir_fd)
    if _names_a_folder(path) and overlay.exists(place) and not overlay.is_folder(place):
        raise os_error(errno.ENOTDIR, path)
    return place


def _with_opener(place: int, _: Any, original: Any, /, *args: Any, **options: Any) -> Any:
    """An opener keeps the name that was given. Only the opener runs on the device, where `os.open` is the view's."""
    lane = THREAD.lane
    opener = (args[place] if len(args) > place else options.pop("opener", None)) or partial(os.open, mode=0o666)
    return off_device(
        lambda: original(*args[:place], opener=lambda *given: in_lane(lane, partial(opener, *given)), **options)
    )


def _remove(is_folder: bool, overlay: Overlay, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
    _check_removal(overlay, place := _entry(overlay, path, dir_fd), is_folder)
    overlay.remove(place)


def _check_removal(overlay: Overlay, place: str, is_folder: bool) -> None:
    if stat.S_ISDIR(os.lstat(overlay.locate(place)).st_mode) is not is_folder:
        raise os_error(errno.ENOTDIR if is_folder else errno.EISDIR, place)
    if is_folder and overlay.entries(place):
        raise os_error(errno.ENOTEMPTY, place)


def _rename(
    overlay: Overlay, original: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
) -> None:
    source, target = _entry(overlay, src, src_dir_fd), _entry(overlay, dst, dst_dir_fd)
    os.lstat(found := overlay.locate(source))
    if _names_a_folder(dst) and not overlay.is_folder(source):
        raise os_error(errno.ENOTDIR, src)
    if source == target:
        return
    if target.startswith(source + os.sep):
        raise os_error(errno.EINVAL, src)
    if overlay.is_real(source) and overlay.is_real(target) and found == source:
        original(source, target)
        return
    if overlay.exists(target):
        _check_removal(overlay, target, overlay.is_folder(source))
        overlay.remove(target)
    overlay.move(source, target)


def _folder(overlay: Overlay, path: Any) -> str:
    return overlay.folder(path) if isinstance(path, int) else overlay.resolve("." if path is None else path)


def _listdir(overlay: Overlay, original: Any, path: Any = None) -> Any:
    if overlay.is_empty:
        return original(path)
    return [_like(path, name) for name in overlay.entries(_folder(overlay, path))]


def _scandir(overlay: Overlay, original: Any, path: Any = None) -> Any:
    if overlay.is_empty:
        return original(path)
    folder, stem = _folder(overlay, path), "" if isinstance(path, int) else os.fspath("." if path is None else path)
    stem = stem and os.path.join(stem, stem[:0])
    return _Entries([_Entry(_like(stem, name), stem, folder, found) for name, found in overlay.entries(folder).items()])


class _Entries:
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *exception: Any) -> None:
        pass

    __enter__, __exit__ = __iter__, close


class _Entry:
    """As `os.DirEntry`."""

    __class__ = os.DirEntry  # type: ignore[assignment]

    def __init__(self, name: Any, stem: Any, folder: str, found: os.DirEntry[str]) -> None:
        self.name, self.path, self._folder, self._found = name, stem + name, folder, found

    @property
    def _place(self) -> str:
        return os.path.join(self._folder, self._found.name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._place, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._place).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks) if self._found.is_symlink() else self._found.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks) if self._found.is_symlink() else self._found.is_file()

    def is_symlink(self) -> bool:
        return self._found.is_symlink() and self._is(stat.S_ISLNK, False)

    def _is(self, test: Callable[[int], bool], follows: bool) -> bool:
        try:
            return test(self.stat(follow_symlinks=follows).st_mode)
        except FileNotFoundError:
            return False

    def is_junction(self) -> bool:
        return False
