"""What `git status` says of a worktree: the one scan that undo, hiding and pinning share."""

from __future__ import annotations

from sandboxer.value import Value
from sandboxer.workspace.git import fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from sandboxer.workspace.git import HostGit, Job

GITLINK = "160000"


class Status(Value):
    """Paths are relative. A folder, which stands for all that is in it, has no slash at its end."""

    dirty: tuple[str, ...] = ()  # not as the index has them
    untracked: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    repositories: tuple[str, ...] = ()  # nested ones that are neither tracked nor ignored
    staged: tuple[str, ...] = ()  # ids of blobs that may be in no commit


def start(git: HostGit) -> Job:
    return git.start(
        *("status", "--porcelain=v2", "-z", "--no-renames", "--ignore-submodules=all"),
        *("--untracked-files=all", "--ignored=matching"),
    )


def parse(output: bytes) -> Status:
    dirty, untracked, ignored, repositories = [], [], [], []
    staged: set[str] = set()
    for line in fields(output):
        kind, rest = line[0], line[2:]
        if kind == "!":
            ignored.append(rest.removesuffix("/"))
        elif kind == "?" and rest.endswith("/"):
            repositories.append(rest[:-1])
        elif kind == "?":
            untracked.append(rest)
        elif kind == "1":
            change, _, _, mode, _, _, blob, path = rest.split(" ", 7)
            dirty += [path] if change[1] != "." else []
            staged.update([blob] if change[0] not in ".D" and mode != GITLINK else [])
        elif kind == "u":
            dirty.append(rest.split(" ", 9)[9])
    return Status(*map(tuple, (dirty, untracked, ignored, repositories, sorted(staged))))


def covers(entries: Container[str], path: str) -> bool:
    """Whether `path` or a folder above it is among `entries`."""
    while path and path not in entries:
        path = path.rpartition("/")[0]
    return bool(path)
