"""Moves the host's refs, stash and HEAD as a run moved its copies, unless they moved meanwhile.

Each step is a compare-and-swap that does nothing the second time, so it can all be run again.
"""

from __future__ import annotations

from collections.abc import Mapping

from sandboxer.messages import some_of
from sandboxer.workspace import files, refs
from sandboxer.workspace.git import HostGit, lines
from sandboxer.workspace.refs import SYMBOLIC, Refs
from sandboxer.workspace.repository import Repository

BRANCHES, REMOTES = "refs/heads/", "refs/remotes/"
# Others are only kept aside. refs/replace/, for one, would change what the user sees in review.
_EVERYDAY = (BRANCHES, REMOTES, "refs/tags/", "refs/notes/")


def short(name: str) -> str:
    return name.removeprefix(BRANCHES).removeprefix("refs/tags/")


def changed(old: Refs, new: Refs) -> dict[str, str]:
    """The new value of each ref that differs; empty for one that is gone."""
    names = sorted({name for name, _ in old.values.items() ^ new.values.items()})
    return {name: new.values.get(name, "") for name in names}


class Landing:
    def __init__(self, repository: Repository, git: HostGit, run_id: str) -> None:
        self._repository, self._git, self._run_id = repository, git, run_id
        self._reason = ("-m", f"sandboxer: run {run_id}")
        self.moved: dict[str, str] = {}
        self.kept: dict[str, str] = {}  # what could not take its place, and where it is instead
        self.stayed: list[str] = []  # what the run deleted or switched, and we did not

    def land(self, base: Refs, theirs: Refs) -> bool:
        """Returns whether the host's checkout is now where the run's was, as far as it moved."""
        ours = refs.read(self._repository, self._git)
        elsewhere = self._checked_out_elsewhere()
        if ours.head not in (base.head, theirs.head):
            elsewhere.add(ours.branch)  # the user has switched to it
        swaps, blocked = {}, {}
        for name, new in changed(base, theirs).items():
            old, current = base.values.get(name, ""), ours.values.get(name, "")
            if current == new:
                continue
            if new.startswith(SYMBOLIC) or old.startswith(SYMBOLIC):
                self._move_remote_head(name, new, current == old)
            elif current == old and name.startswith(_EVERYDAY) and name not in elsewhere:
                swaps[name] = (new, old)
            else:
                blocked[name] = new
        # Deletions first: a branch "a" may be making room for "a/b".
        blocked |= self._swap({name: swap for name, swap in swaps.items() if not swap[0]})
        blocked |= self._swap({name: swap for name, swap in swaps.items() if swap[0]})
        for name, new in blocked.items():
            if not name.startswith(REMOTES):
                self.keep(name, new)
        self._land_stash(base, theirs, ours)
        return self._land_head(base, theirs, ours, elsewhere | blocked.keys())

    def keep(self, name: str, value: str) -> None:
        """Give `value` a name of its own, as a branch if it can be one."""
        if not value:
            self.stayed.append(short(name))
            return
        places = [f"{refs.OURS}kept/{self._run_id}/{name.removeprefix('refs/')}"]
        if name.startswith(BRANCHES) or "/" not in name:
            places.insert(0, f"{BRANCHES}sandboxer/{self._run_id}-{short(name)}")
        self.kept[short(name)] = short(self.create(places, value))

    def keep_all(self, base: Refs, theirs: Refs, but: str = "") -> None:
        """Keep aside whatever is new in `theirs`, unless it is the commit `but`."""
        stashes = {f"refs/stashes/{commit[:12]}": commit for commit, _ in theirs.stash}
        new = changed(base, theirs) | {
            n: c for n, c in stashes.items() if c not in dict(base.stash)
        }
        new |= {"HEAD": theirs.head} if theirs.head != base.head else {}
        for name, value in new.items():
            if value not in ("", but) and not (
                value.startswith(SYMBOLIC) or name.startswith(REMOTES)
            ):
                self.keep(name, value)

    def report(self) -> list[str]:
        places = [f"{name} as {place}" for name, place in self.kept.items()]
        notes = [f"both sides are kept: the run's {some_of(places)}"] if places else []
        if self.stayed:
            notes.append(f"left alone, as you had changed or were using it: {some_of(self.stayed)}")
        return notes

    def create(self, places: list[str], value: str) -> str:
        """Make the first of these refs that git will have."""
        for place in places[:-1]:
            if self._git.attempt("update-ref", *self._reason, place, value, "") is not None:
                return place
            if self._git.attempt("rev-parse", "-q", "--verify", place) == value:
                return place
        self._git("update-ref", *self._reason, places[-1], value)
        return places[-1]

    def _swap(self, swaps: Mapping[str, tuple[str, str]]) -> dict[str, str]:
        """Returns those that git refused. One refusal fails a batch, so we halve it."""
        if not swaps:
            return {}
        commands = lines(
            f"update {name} {new or '0' * len(old)} {old or '0' * len(new)}"
            for name, (new, old) in swaps.items()
        )
        values = {name: new for name, (new, _) in swaps.items()}
        update = ("update-ref", *self._reason, "--no-deref", "--stdin")
        if self._git.attempt(*update, stdin=commands) is not None:
            self.moved |= values
            return {}
        if len(swaps) == 1:
            return values
        items, middle = list(swaps.items()), len(swaps) // 2
        return self._swap(dict(items[:middle])) | self._swap(dict(items[middle:]))

    def _move_remote_head(self, name: str, new: str, untouched: bool) -> None:
        if untouched and name.startswith(REMOTES) and new.startswith(SYMBOLIC + REMOTES):
            self._git.attempt("symbolic-ref", name, new.removeprefix(SYMBOLIC))
        elif untouched and name.startswith(REMOTES) and not new:
            self._git.attempt("symbolic-ref", "--delete", name)
        elif new and not new.startswith(SYMBOLIC):
            self.keep(name, new)

    def _land_stash(self, base: Refs, theirs: Refs, ours: Refs) -> None:
        lent, there = dict(base.stash), dict(ours.stash)
        dropped = lent.keys() - dict(theirs.stash).keys()
        for age, (commit, _) in enumerate(ours.stash):
            if commit in dropped:
                self._git.attempt("stash", "drop", "-q", f"stash@{{{len(ours.stash) - 1 - age}}}")
        for commit, message in theirs.stash:
            if commit not in lent and commit not in there:
                title = message.replace("\0", "")[:1000] or "stash"
                if self._git.attempt("stash", "store", "-q", "-m", title, commit) is None:
                    self.keep(f"refs/stashes/{commit[:12]}", commit)

    def _land_head(self, base: Refs, theirs: Refs, ours: Refs, unavailable: set[str]) -> bool:
        if theirs.head == base.head:
            stayed_put = theirs.commit == base.commit
            return stayed_put or (ours.head == theirs.head and theirs.branch not in unavailable)
        if theirs.branch in unavailable or ours.head not in (base.head, theirs.head):
            self.keep("HEAD", "" if theirs.branch else theirs.head)
            return False
        if ours.head != theirs.head and theirs.branch:
            self._git("symbolic-ref", *self._switch(base, theirs), "HEAD", theirs.branch)
        elif ours.head != theirs.head:
            self._git("update-ref", *self._switch(base, theirs), "--no-deref", "HEAD", theirs.head)
        return True

    def _switch(self, base: Refs, theirs: Refs) -> tuple[str, str]:
        """Worded as git would, so that `git switch -` and `git status` understand it."""
        old, new = (short(side.branch) or side.head for side in (base, theirs))
        return "-m", f"checkout: moving from {old} to {new}"

    def _checked_out_elsewhere(self) -> set[str]:
        """Moving such a branch would leave another worktree out of step with it."""
        repository = self._repository
        if not files.names_in(f"{repository.common}/worktrees"):
            return set()
        branches = [
            line.removeprefix("branch ")
            for line in self._git.text("worktree", "list", "--porcelain").split("\n")
            if line.startswith("branch ")
        ]
        own = self._git.attempt("symbolic-ref", "-q", "HEAD")
        return {branch for branch in branches if branch != own}
