"""Facts about the worktree. The gateway may open no file there, but may ask about one."""

import os

from sandboxer.paths import holds


def may_exist(worktree: str, path: str) -> bool:
    try:
        return _status(worktree, path) is not None
    except (OSError, ValueError):
        return True


def was_written(worktree: str, path: str, since: float) -> bool:
    try:
        status = _status(worktree, path)
    except (OSError, ValueError):
        return False
    return status is not None and status.st_size > 0 and status.st_mtime >= since


def _status(worktree: str, path: str) -> os.stat_result | None:
    """Raises if it cannot be told. The agent's links must not reveal what lies outside."""
    if not holds(os.path.realpath(worktree, strict=True), real := os.path.realpath(path)):
        raise PermissionError(path)
    try:
        return os.lstat(real)
    except FileNotFoundError:
        return None
