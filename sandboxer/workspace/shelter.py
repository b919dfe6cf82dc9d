"""Work that could not be imported is never deleted. It moves to <state>/rescued/<run id>/."""

from __future__ import annotations

import os
from collections.abc import Iterable

from sandboxer.messages import some_of
from sandboxer.record.record import Record
from sandboxer.workspace import files
from sandboxer.workspace.inert import Disarmer
from sandboxer.workspace.repository import Repository, locate
from sandboxer.workspace.tools import Tools


def shelter(
    path: str, is_gitdir: bool, lent: Iterable[Repository], run_id: str, tools: Tools
) -> str:
    """Returns its new place. A git directory is first made safe, and usable on the host."""
    if is_gitdir:
        Disarmer(tools, lent).dot_git(path)
    folder = f"{tools.folders.state}/rescued/{run_id}"
    os.makedirs(folder, 0o700, exist_ok=True)
    place = f"{folder}/{len(os.listdir(folder))}" + (".git" if is_gitdir else "")
    os.rename(path, place)
    return place


def salvage(folder: str, record: Record, tools: Tools) -> None:
    """Of a run whose journal is damaged, so that we cannot tell what it changed."""
    lent = [*filter(None, [locate(record.fields["worktree"])])]
    places = [
        shelter(f"{folder}/{name}", name != "checkout", lent, record.id, tools)
        for name in files.names_in(folder)
        if os.path.isdir(f"{folder}/{name}")
    ]
    record.note(
        "its journal is damaged, so nothing was imported or made inert;"
        f" its work is in {some_of(places) or 'the worktree'}"
    )
