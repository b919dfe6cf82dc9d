"""The index comes back as a list of entries, which git on the host checks one by one.

The file itself cannot be trusted: it could name .git/hooks/post-commit, or hold a cached tree
that differs from its entries.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterable

from sandboxer.workspace.git import Git, GitError, HostGit, fields, lines
from sandboxer.workspace.status import GITLINK

# Records of `git ls-files --stage -t`: "<tag> <mode> <object> <stage>\t<path>".
Listing = frozenset[str]
Changes = dict[str, frozenset[str]]  # by path, the records that it is to have

_SKIPPED, _PLAIN, _INTENDED = "S", "H", "N"  # the last is ours, for `git add -N`
_RECORD = re.compile(r"[A-Z] (100644|100755|120000|160000) [0-9a-f]+ [0-3]\t.+", re.DOTALL)
_DEBUG_RECORD = re.compile(rb"([^\0]*)\0(?:  .*\n){4}  size: \d+\tflags: ([0-9a-f]+)\n")
_INTENT_TO_ADD = 1 << 29
_EMPTY_BLOBS = [hashlib.new(name, b"blob 0\0").hexdigest() for name in ("sha1", "sha256")]
_LOCK_PATIENCE = 3  # seconds


def listing(git: Git) -> Listing:
    as_stored = "sparse.expectFilesOutsideOfPatterns=true"
    return frozenset(fields(git("-c", as_stored, "ls-files", "--stage", "-t", "-z")))


def path_of(record: str) -> str:
    return record.partition("\t")[2]


def is_safe_path(path: str) -> bool:
    return all(part not in ("", ".", "..", ".git") for part in path.lower().split("/"))


def is_checked_out_file(record: str) -> bool:
    return record[0] != _SKIPPED and record[2:8] != GITLINK


def select(records: Iterable[str], paths: Collection[str]) -> Changes:
    chosen: dict[str, list[str]] = {path: [] for path in paths}
    for record in records:
        if (path := path_of(record)) in chosen:
            chosen[path].append(record)
    return {path: frozenset(found) for path, found in chosen.items()}


def difference(old: Listing, new: Listing) -> Changes:
    return select(new, {path_of(record) for record in old ^ new})


def believable(old: Listing, new: Listing, worktree: str) -> Listing:
    """`new` without malformed entries, and without marks that would hide a file from review."""
    fresh = {r for r in new - old if _RECORD.fullmatch(r) and is_safe_path(path_of(r))}
    skipped_before = {path_of(record) for record in old - new if record[0] == _SKIPPED}
    hiding = {
        record
        for record in fresh
        if record[0] == _SKIPPED
        and path_of(record) not in skipped_before
        and os.path.lexists(f"{worktree}/{path_of(record)}")
    }
    return (old & new) | (fresh - hiding) | {_PLAIN + record[1:] for record in hiding}


def with_intents(changes: Changes, source: Git) -> Changes:
    """Mark the entries that `git add -N` made. Git lists them as empty files."""
    empty = {p for p, records in changes.items() for r in records if _blob(r) in _EMPTY_BLOBS}
    if not empty:
        return changes
    marked = dict(changes)
    for name, flags in _DEBUG_RECORD.findall(source("ls-files", "--debug", "-z")):
        if int(flags, 16) & _INTENT_TO_ADD and (path := os.fsdecode(name)) in empty:
            marked[path] = frozenset(_INTENDED + record[1:] for record in changes[path])
    return marked


def agree(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    """But for their marks."""
    return {record[1:] for record in ours} == {record[1:] for record in theirs}


def blobs(changes: Changes) -> set[str]:
    records = (record for records in changes.values() for record in records)
    return {_blob(record) for record in records if record[2:8] != GITLINK}


def apply(git: HostGit, changes: Changes, id_length: int) -> None:
    """Entries that do not change keep what git knows of their files."""
    records = sorted((r for records in changes.values() for r in records), key=path_of)
    # Taking out an entry shifts all that follow, so only those that will not simply be replaced.
    updates = [
        f"0 {'0' * id_length}\t{path}"
        for path in sorted(changes, reverse=True)
        if [record[0] for record in changes[path]] not in ([_PLAIN], [_SKIPPED])
    ]
    updates += [record[2:] for record in records if record[0] != _INTENDED]
    _edit(git, updates, "update-index", "-z", "--index-info")
    skipped = [path_of(record) for record in records if record[0] == _SKIPPED]
    _edit(git, skipped, "update-index", "--skip-worktree", "-z", "--stdin")


def add_intents(git: HostGit, changes: Changes) -> None:
    """The part that `apply` leaves out, as it needs the files to be there."""
    if intended := [path for path in changes if any(r[0] == _INTENDED for r in changes[path])]:
        from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git.attempt("add", "-N", "-f", *from_input, stdin=lines(intended, "\0"))


def refresh(git: HostGit) -> None:
    """Or `git diff-files` would call each changed entry modified."""
    git.attempt("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")


def resolved(changes: Changes) -> Changes:
    """With our side of each conflict, so that a tree can be made."""
    return {
        path: frozenset(
            f"{_PLAIN} {record[2:8]} {_blob(record)} 0\t{path}"
            for record in records
            if record.partition("\t")[0][-1] in "02"
        )
        for path, records in changes.items()
    }


def _blob(record: str) -> str:
    return record.split(" ", 3)[2]


def _edit(git: HostGit, items: list[str], *command: str) -> None:
    """An editor's `git status` takes the index's lock for a moment, and git does not wait."""
    deadline = time.monotonic() + _LOCK_PATIENCE
    while items:
        try:
            git(*command, stdin=lines(items, "\0"))
            return
        except GitError as error:
            if ".lock" not in error.cause or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
