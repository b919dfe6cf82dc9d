"""The end of a `--worktree` run: what is uncommitted is committed, and a branch is delivered."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sandboxer import paths
from sandboxer.messages import Refusal, some_of
from sandboxer.record.record import Record
from sandboxer.workspace import fresh, hiding, loan, trees
from sandboxer.workspace.git import NOBODY
from sandboxer.workspace.journal import Journal
from sandboxer.workspace.landing import Landing, short
from sandboxer.workspace.loan import Loan
from sandboxer.workspace.outcome import Outcome, tidy
from sandboxer.workspace.repository import gitfile_target
from sandboxer.workspace.scan import Notable, Scan
from sandboxer.workspace.tools import Tools

if TYPE_CHECKING:
    from sandboxer.workspace.closing import Closing


class Delivery:
    def __init__(self, journal: Journal, closing: Closing, record: Record, tools: Tools) -> None:
        self._journal, self._closing, self._record, self._tools = journal, closing, record, tools
        self._results: dict[str, str] = {}  # by worktree, the last commit

    def run(self) -> None:
        journal = self._journal
        if not os.path.isdir(journal.checkout):
            return  # it was sheltered by an attempt that was cut short
        self._clear_the_way()
        is_whole = True
        for lent in reversed(journal.checkout_loans):  # submodules first
            if not os.path.isdir(lent.folder):
                continue
            try:
                is_whole &= self._deliver(lent)
            except Refusal as error:
                is_whole = False
                self._closing.rescue(
                    lent, f"no branch could be made ({str(error).partition(';')[0]})"
                )
        if not is_whole:
            place = self._closing.shelter(journal.checkout, is_gitdir=False)
            self._record.note(f"not all of the work could be committed; the files are in {place}")

    def _clear_the_way(self) -> None:
        """With a .git in it, a folder would be committed as a bare link, without its files."""
        journal = self._journal
        scan = Scan(Notable())
        scan.walk(journal.checkout, unlock=True)
        moved = []
        for tree in scan.worktrees():
            dot_git = f"{tree}/.git"
            inside = journal.worktree + dot_git.removeprefix(journal.checkout)
            gitdir = "" if inside in journal.mount_points else self._gitdir_of(tree)
            trees.allow(tree, 0o700)
            if gitdir:
                place = self._closing.shelter(gitdir, is_gitdir=True)
                moved.append(f"{os.path.relpath(tree, journal.checkout)} at {place}")
            trees.remove(dot_git)
        if moved:
            self._record.note(f"the history of each new repository is kept apart: {some_of(moved)}")

    def _gitdir_of(self, tree: str) -> str:
        journal, dot_git = self._journal, f"{tree}/.git"
        if os.path.isdir(dot_git) and not os.path.islink(dot_git):
            return dot_git
        target = gitfile_target(tree)
        if paths.holds(journal.checkout, target):
            target = journal.worktree + target.removeprefix(journal.checkout)
        outer = loan.owner(journal.checkout_loans, target)
        if outer is None or not target.startswith(f"{outer.repository.gitdir}/modules/"):
            return ""
        trees.sweep(outer.folder)
        private = loan.private_path(outer, target)
        return private if os.path.isfile(f"{private}/HEAD") else ""

    def _deliver(self, lent: Loan) -> bool:
        """Returns whether all of the work is in the branch."""
        tidy(lent.folder)
        is_whole = self._commit(lent)
        outcome = Outcome(lent, self._tools)
        outcome.bring_objects()
        result = self._results[lent.repository.worktree] = outcome.refs.commit or lent.before.commit
        landing = Landing(lent.repository, outcome.host, self._record.id)
        branch = fresh.branch_of(self._record.id)
        if lent.repository.worktree == self._journal.worktree or result != lent.before.commit:
            landing.deliver(branch, result)
            verdict = "holds the result" if result != lent.before.commit else "has no new commit"
            if landing.moved:
                self._closing.note(lent, f"branch {short(branch)} {verdict}")
        # The user's own branches never move. One that the result contains needs no name.
        merged = outcome.host.attempt(
            "merge-base", result, tip := outcome.refs.values.get(branch, "")
        )
        values = {
            name: value
            for name, value in outcome.refs.values.items()
            if name != branch or merged != tip
        }
        landing.keep_all(lent.before, outcome.refs.replace(values=values), but=result)
        for line in landing.report():
            self._closing.note(lent, line)
        self._closing.account_for(lent, outcome, landing)
        return is_whole and not outcome.refused

    def _commit(self, lent: Loan) -> bool:
        journal, top = self._journal, lent.repository.worktree
        tree = fresh.tree_of(lent, journal.worktree, journal.checkout)
        hidden = hiding.mounts(path for path in journal.hidden if paths.holds(top, path))
        known = {"user.name", "user.email"} <= lent.settings.values.keys()
        git = lent.confined_git(self._tools, tree, hidden, {} if known else NOBODY)
        if git.attempt("add", "--all", "--sparse") is None:
            return False
        for inner in journal.checkout_loans:
            path = inner.repository.worktree
            if (
                path != top
                and paths.holds(top, path)
                and self._results.get(path, "") not in ("", inner.before.commit)
            ):
                name = os.path.relpath(path, top)
                git.attempt("update-index", "--cacheinfo", f"160000,{self._results[path]},{name}")
        if (
            git.attempt("diff", "--cached", "--quiet", "--no-ext-diff", "--ignore-submodules=dirty")
            is not None
        ):
            return True
        message = f"Save what run {self._record.id} left uncommitted"
        return git.attempt("commit", "--quiet", "--no-verify", "--message", message) is not None
