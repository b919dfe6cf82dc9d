"""Files in places that a command can rearrange: no link is followed and no pipe is waited on."""

from __future__ import annotations

import errno
import os
import stat

from sandboxer import paths
from sandboxer.linux.openat2 import open_beneath, open_without_links

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    Stamp = tuple[int, int, int] | None

NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Folder:
    """`with Folder(path) as fd` opens a folder that no link leads to."""

    def __init__(self, path: str) -> None:
        self._fd = open_without_links(path, _FOLDER)

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def open_regular(path: str) -> int:
    fd = open_without_links(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(0, "not a regular file", path)
    return fd


def read_start(path: str, most: int = 2**20) -> bytes:
    """The first bytes of a regular file; none if it is anything else."""
    try:
        fd = open_regular(path)
    except OSError:
        return b""
    try:
        return os.read(fd, min(most, os.fstat(fd).st_size))
    finally:
        os.close(fd)


def read_trusted(path: str) -> bytes:
    """A file that no command can write; empty if it is missing."""
    try:
        return paths.read_bytes(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return b""


def relative(top: str, names: Iterable[str]) -> list[str]:
    """As the user would write them in `top`."""
    return [name.removeprefix(f"{top}/") if name != top else "." for name in names]


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_under(folder: str) -> list[str]:
    """Relative paths, in a folder that no command can write."""
    found, pending = [], [""]
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(f"{folder}/{prefix}"))
        except (FileNotFoundError, NotADirectoryError):
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{prefix}{entry.name}/")
            else:
                found.append(prefix + entry.name)
    return found


def create(path: str, content: bytes, mode: int = 0o666) -> None:
    """Write a new file, and the folders above it, where no command can write."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        fd = os.open(path, flags, mode)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        fd = os.open(path, flags, mode)
    with open(fd, "wb") as file:
        file.write(content)


def create_in(folder: str, name: str, content: bytes) -> None:
    """Write a new file in a folder that a command can write."""
    with Folder(folder) as parent:
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
    with open(fd, "wb") as file:
        file.write(content)


def replace(path: str, content: bytes) -> None:
    """As `create`, over whatever is there. Readers see the old file or the new one."""
    if os.path.isdir(path):
        remove(path)
    draft = f"{path}.sandboxer"
    remove(draft)
    create(draft, content)
    os.replace(draft, path)


def create_folders(top: str, relative: str) -> None:
    """`mkdir -p` beneath `top`, through no link."""
    for name in filter(None, relative.split("/")):
        with Folder(top) as fd:
            try:
                os.mkdir(name, dir_fd=fd)
            except FileExistsError:
                pass
        top = f"{top}/{name}"


def copy(source: str, target: str) -> None:
    """Keeps the time of modification, by which git tells whether an index can be believed."""
    with open(source, "rb", buffering=0) as file:
        info = os.fstat(file.fileno())
        create(target, file.readall(), info.st_mode & 0o777 | 0o600)
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))


def send(source: int, target: int, start: int, end: int) -> None:
    while start < end and (sent := os.sendfile(target, source, start, end - start)):
        start += sent


def preserve(source: str, target: str) -> None:
    """Keep a file, if there is one, that is only ever replaced and never written in place."""
    try:
        os.link(source, target)
    except FileNotFoundError:
        pass
    except OSError:
        copy(source, target)


def stamp(path: str, follow: bool = False) -> Stamp:
    """Differs after any change to a file: nobody can set the time of its last change."""
    try:
        info = os.stat(path, follow_symlinks=follow)
    except OSError:
        return None
    return info.st_ino, info.st_ctime_ns, info.st_size


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except IsADirectoryError:
        _prune(path, lambda entry, depth: False)
        os.rmdir(path)


def sweep(folder: str) -> None:
    """Leave only plain files and folders that we can use, so that paths in it can be trusted."""

    def is_plain(entry: os.DirEntry[str], depth: int) -> bool:
        kind = entry.stat(follow_symlinks=False).st_mode
        return depth < 15 and (stat.S_ISREG(kind) or stat.S_ISDIR(kind))  # 15 names fit PATH_MAX

    _prune(folder, is_plain)


def allow(path: str, rights: int, folder: int | None = None) -> None:
    """Take back rights that the command took from a file of ours, at `path` or in `folder`."""
    if folder is None:
        fd = open_without_links(path, os.O_PATH)
    else:
        fd = open_beneath(folder, path, os.O_PATH)
    try:
        info = os.fstat(fd)
        if info.st_uid == os.getuid() and ~info.st_mode & rights:
            os.chmod(f"/proc/self/fd/{fd}", info.st_mode | rights)
    finally:
        os.close(fd)


def shut(folder: int, name: str) -> None:
    fd = open_beneath(folder, name, os.O_PATH)
    try:
        os.chmod(f"/proc/self/fd/{fd}", 0)
    finally:
        os.close(fd)


def _prune(top: str, keep: Callable[[os.DirEntry[str], int], bool]) -> None:
    """Remove what `keep` rejects. It holds one descriptor, so any depth will do."""
    allow(top, 0o700)
    fd = open_without_links(top, _FOLDER)
    try:
        # For each level: its name and inode, whether it stays, and its folders still to visit.
        levels = [("", os.fstat(fd).st_ino, True, _prune_files(fd, keep, 0))]
        while levels[-1][3] or len(levels) > 1:
            if levels[-1][3]:
                name, stays = levels[-1][3].pop()
                fd = _step(fd, name)
                inner = _prune_files(fd, keep if stays else lambda *_: False, len(levels))
                levels.append((name, os.fstat(fd).st_ino, stays, inner))
                continue
            name, _, stays, _ = levels.pop()
            fd = _step(fd, "..")
            if os.fstat(fd).st_ino != levels[-1][1]:
                raise OSError(0, "another process is moving its folders", top)
            if not stays:
                os.rmdir(name, dir_fd=fd)
    finally:
        os.close(fd)


def _prune_files(
    fd: int, keep: Callable[[os.DirEntry[str], int], bool], depth: int
) -> list[tuple[str, bool]]:
    folders = []
    for entry in list(os.scandir(fd)):
        stays = keep(entry, depth)
        if entry.is_dir(follow_symlinks=False):
            folders.append((entry.name, stays))
            if ~entry.stat(follow_symlinks=False).st_mode & 0o700:
                allow(entry.name, 0o700, fd)
        elif not stays:
            os.unlink(entry.name, dir_fd=fd)
        elif not entry.stat(follow_symlinks=False).st_mode & 0o400:
            allow(entry.name, 0o400, fd)
    return folders


def _step(fd: int, name: str) -> int:
    inner = os.open(name, _FOLDER, dir_fd=fd)
    os.close(fd)
    return inner
