"""Finds programs on PATH: the command, and those that the launcher itself may run."""

from __future__ import annotations

import os

from sandboxer import paths
from sandboxer.policy.exposure import Exposed
from sandboxer.policy.links import follow

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

_RELIED_ON = ("sandboxer", "git", "sudo", "ssh", "claude", "codex")


def path_entries(environ: Mapping[str, str]) -> list[str]:
    """Relative entries are left out: they mean the worktree."""
    entries = environ.get("PATH", os.defpath).split(":")
    return list(dict.fromkeys(filter(os.path.isabs, entries)))


def find_command(program: str, environ: Mapping[str, str], workdir: str) -> str | None:
    folders = [workdir] if "/" in program else path_entries(environ)
    return next(_executables(program, folders), None)


def find_host_program(name: str, environ: Mapping[str, str], exposed: Exposed) -> str | None:
    """The first on PATH that no sandbox, now or earlier, can have written."""
    found = _executables(name, _host_entries(environ))
    return next((path for path in found if _is_safe(path, exposed)), None)


def safe_path(environ: Mapping[str, str], exposed: Exposed) -> str:
    """A PATH for programs that the launcher runs."""
    return ":".join(entry for entry in _host_entries(environ) if _is_safe(f"{entry}/.", exposed))


def stand_ins(environ: Mapping[str, str], writable: Sequence[str]) -> set[str]:
    """Writable files that the user's shell would take for a program that they rely on."""
    entries = map(os.path.abspath, environ.get("PATH", "").split(":"))
    folders = [entry for entry in entries if paths.any_holds(writable, os.path.realpath(entry))]
    return {path for name in _RELIED_ON for path in _executables(name, folders)}


def _host_entries(environ: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys([*path_entries(environ), *os.defpath.split(":")]))


def _is_safe(program: str, exposed: Exposed) -> bool:
    way = follow(program)
    return way is not None and not way.is_within(exposed)


def _executables(name: str, folders: list[str]) -> Iterator[str]:
    for folder in folders:
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            yield path
