"""Writing saved files back into a worktree, through no link that a command left there."""

from __future__ import annotations

import os
import stat

from sandboxer.value import Value
from sandboxer.workspace import files
from sandboxer.workspace.snapshot import LARGEST_FILE


class Content(Value):
    """Part of a snapshot's store. With no mode, there is to be no file."""

    store: str
    mode: int = 0
    start: int = 0
    end: int = 0

    def read(self) -> bytes:
        with open(self.store, "rb") as file:
            return os.pread(file.fileno(), self.end - self.start, self.start)


def mode_for(path: str, gits: int) -> int:
    """Git knows only a file's kind and whether it runs. If those are right, the rest stays."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return gits
    is_alike = stat.S_IFMT(mode) == stat.S_IFMT(gits) and not (mode ^ gits) & stat.S_IXUSR
    return mode if is_alike else gits


def is_in_place(path: str, content: Content) -> bool:
    if not content.mode or not os.path.lexists(path):
        return not content.mode and not os.path.lexists(path)
    info, size = os.lstat(path), content.end - content.start
    if info.st_mode != content.mode or info.st_size != size or size > LARGEST_FILE:
        return False
    if stat.S_ISLNK(info.st_mode):
        return os.readlink(os.fsencode(path)) == content.read()
    return files.read_start(path, size) == content.read()


def delete(top: str, path: str) -> None:
    """The file, then each folder above it that is left empty, as git would."""
    folder, name = os.path.split(path)
    try:
        with files.Folder(f"{top}/{folder}") as parent:
            os.unlink(name, dir_fd=parent)
    except OSError as error:
        if not isinstance(error, IsADirectoryError) and error.errno not in files.NOT_THERE:
            raise
    while folder:
        folder, name = os.path.split(folder)
        try:
            with files.Folder(f"{top}/{folder}") as parent:
                os.rmdir(name, dir_fd=parent)
        except OSError:
            return


def write(top: str, path: str, content: Content) -> None:
    folder, name = os.path.split(path)
    files.create_folders(top, folder)
    with files.Folder(f"{top}/{folder}") as parent:
        try:
            os.unlink(name, dir_fd=parent)
        except IsADirectoryError:
            os.rmdir(name, dir_fd=parent)
        except FileNotFoundError:
            pass
        if stat.S_ISLNK(content.mode):
            os.symlink(content.read(), name, dir_fd=parent)
            return
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    with open(fd, "wb"), open(content.store, "rb") as store:
        files.send(store.fileno(), fd, content.start, content.end)
        os.fchmod(fd, content.mode & 0o777)
