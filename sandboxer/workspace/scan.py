"""One walk of a writable folder, ignored parts too, for the few names that matter to us."""

from __future__ import annotations

import errno
import os
import time

from sandboxer.linux.openat2 import open_without_links
from sandboxer.value import Value
from sandboxer.workspace import files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    # A folder's stamp, the folders in it, and its other notable names.
    Listing = tuple[tuple[int, int] | None, list[str], list[str]]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# A folder that changed this lately could change again and show the same time.
_CLOCK_STEP_NS = 2 * 10**9
_LONGEST_PATH = 3800  # leaves room below PATH_MAX for what is inside a git directory


class Notable(Value):
    """File names to report, in lower case. Those that start with a dot always are."""

    names: frozenset[str] = frozenset()
    endings: tuple[str, ...] = ()  # "" reports every file


class Scan:
    def __init__(self, notable: Notable) -> None:
        self._names = notable.names | {"head", "commondir", "objects", "refs"}
        self._endings = notable.endings
        self.listings: dict[str, Listing] = {}
        self.too_deep: list[str] = []
        self._earlier: dict[str, Listing] = {}

    def again(self) -> Scan:
        """A scan that lists only the folders that have changed since this one."""
        later = Scan(Notable(self._names, self._endings))
        later._earlier = self.listings
        return later

    def walk(self, top: str, skip: Collection[str] = (), unlock: bool = False) -> None:
        """Enters no .git and nothing in `skip`. `unlock` opens folders that the command shut."""
        settled = time.time_ns() - _CLOCK_STEP_NS
        pending = [top]
        while pending:
            folder = pending.pop()
            if folder in skip or folder in self.listings:
                continue
            if len(os.fsencode(folder)) > _LONGEST_PATH:
                self.too_deep.append(folder)
                continue
            listing = self._unchanged(folder) or self._list(folder, settled, unlock)
            self.listings[folder] = listing
            pending += [f"{folder}/{name}" for name in listing[1] if name != ".git"]

    def files(self) -> Iterator[tuple[str, str]]:
        for folder, (_, _, names) in self.listings.items():
            for name in names:
                yield folder, name

    def folders(self) -> Iterator[tuple[str, str]]:
        for folder, (_, names, _) in self.listings.items():
            for name in names:
                yield folder, name

    def worktrees(self) -> list[str]:
        """Folders with a .git of any kind, outer ones first."""
        return sorted(self._holding(".git"))

    def bare_directories(self) -> list[str]:
        """Folders that git takes for a repository when it is started in one."""
        return sorted(
            folder
            for folder in self._holding("HEAD")
            if os.path.lexists(f"{folder}/commondir")
            or (os.path.lexists(f"{folder}/objects") and os.path.lexists(f"{folder}/refs"))
        )

    def _holding(self, wanted: str) -> set[str]:
        # Some file systems take .GIT for .git.
        folded = wanted.lower()
        return {
            folder
            for folder, (_, folders, names) in self.listings.items()
            for name in folders + names
            if name.lower() == folded and os.path.lexists(f"{folder}/{wanted}")
        }

    def _unchanged(self, folder: str) -> Listing | None:
        listing = self._earlier.get(folder)
        if listing is None or listing[0] is None:
            return None
        try:
            info = os.lstat(folder)
        except OSError:
            return None
        return listing if listing[0] == (info.st_ino, info.st_ctime_ns) else None

    def _list(self, folder: str, settled: int, unlock: bool) -> Listing:
        try:
            fd = _open(folder, unlock)
        except OSError as error:
            if error.errno not in (*files.NOT_THERE, errno.EACCES):
                raise
            return None, [], [".git", "HEAD"]  # which can be there without being listed
        try:
            info = os.fstat(fd)
            folders, names = [], []
            wanted, endings = self._names, self._endings
            for entry in os.scandir(fd):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                    continue
                name = entry.name.lower()
                if name.endswith(endings) or name in wanted or name[0] == ".":
                    names.append(entry.name)
        finally:
            os.close(fd)
        stamp = (info.st_ino, info.st_ctime_ns) if info.st_ctime_ns < settled else None
        return stamp, folders, names


def _open(folder: str, unlock: bool) -> int:
    if unlock and not os.access(folder, os.R_OK | os.X_OK):
        files.allow(folder, 0o500)
    return open_without_links(folder, _FOLDER)
