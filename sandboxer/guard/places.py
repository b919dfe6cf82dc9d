"""Paths, by their spelling alone: no link is followed, as nothing here touches the disk."""

import os
from collections.abc import Callable
from typing import NamedTuple

from sandboxer.guard.shell.words import UNKNOWN
from sandboxer.paths import holds

_LONGEST_PATH = 4096  # the kernel's own limit

PathLike = str | os.PathLike[str]


class Places(NamedTuple):
    worktree: str
    home: str
    may_exist: Callable[[str], bool] = lambda path: True

    @classmethod
    def of(cls, worktree: PathLike | None, home: PathLike | None) -> "Places":
        return cls(
            os.path.abspath(worktree or "."), os.path.abspath(home or os.path.expanduser("~"))
        )

    def locate(self, path: str, cwd: str = "") -> str:
        """Absolute and normal. One with an unknown part lies under /UNKNOWN."""
        if path.startswith("~"):
            user, slash, rest = path[1:].partition("/")
            path = (f"/home/{user}" if user else self.home) + slash + rest
        path = os.path.join(self.worktree, cwd, path)
        normal = "/" + os.path.normpath(path).lstrip("/")
        if UNKNOWN in path or len(normal) > _LONGEST_PATH:  # only its last name can be told
            return f"/{UNKNOWN}/{os.path.basename(path)[-255:]}"
        return normal

    def shown(self, path: str) -> str:
        """Short, for a message or a pattern."""
        if holds(self.worktree, path):
            return path[len(self.worktree) :].lstrip("/") or "."
        if holds(self.home, path):
            return "~" + path[len(self.home) :]
        return path.replace(f"/{UNKNOWN}", "…").replace(UNKNOWN, "…")
