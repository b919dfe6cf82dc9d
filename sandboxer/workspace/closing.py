"""The end of a run in which something happened to git. An uneventful one never loads this."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence

from sandboxer.messages import Refusal, some_of
from sandboxer.record.record import Record
from sandboxer.workspace import files, snapshot, trees
from sandboxer.workspace.importer import Importer
from sandboxer.workspace.journal import Journal
from sandboxer.workspace.landing import Landing
from sandboxer.workspace.loan import Loan
from sandboxer.workspace.outcome import Outcome
from sandboxer.workspace.tools import Tools


class Closing:
    def __init__(self, journal: Journal, record: Record, tools: Tools) -> None:
        self._journal, self._record, self._tools = journal, record, tools
        self.rescued: set[str] = set()  # private directories that the user still needs

    def run(
        self, newcomers: Sequence[str], too_deep: Sequence[str], touched: Mapping[str, set[str]]
    ) -> None:
        journal = self._journal
        self._shut(too_deep)
        added = self._disarm(newcomers) if newcomers else []  # before any git runs on the host
        for lent in added:
            self._import(lent, {"index"})
        for lent in journal.loans:
            if touched[lent.folder]:
                self._import(lent, touched[lent.folder])
        if journal.checkout:
            from sandboxer.workspace.delivery import Delivery

            Delivery(journal, self, self._record, self._tools).run()

    def note(self, lent: Loan, line: str) -> None:
        [place] = files.relative(self._journal.worktree, [lent.repository.worktree])
        self._record.note(line if place == "." else f"in {place}: {line}")

    def account_for(self, lent: Loan, outcome: Outcome, landing: Landing) -> None:
        worktree = lent.repository.worktree
        if landing.moved or landing.kept:
            moves = {"worktree": worktree, "moved": landing.moved, "kept": landing.kept}
            self._record.fields.setdefault("git", []).append(moves)
        has_commits = outcome.refs.commit not in lent.before.tips() and outcome.refs.commit
        if has_commits and lent.settings.is_on("commit.gpgsign"):
            self.note(lent, "the run's commits are unsigned, as your signing key stays outside")
        if outcome.refused:
            self.rescue(lent, f"git would not take {some_of(outcome.refused)} ({outcome.refusal})")

    def rescue(self, lent: Loan, cause: str) -> None:
        self.rescued.add(lent.folder)
        place = self.shelter(lent.folder, is_gitdir=True)
        self.note(lent, f"{cause}; the run's git directory is kept at {place}")

    def shelter(self, path: str, is_gitdir: bool) -> str:
        from sandboxer.workspace.shelter import shelter

        lent = [each.repository for each in self._journal.loans + self._journal.checkout_loans]
        return shelter(path, is_gitdir, lent, self._record.id, self._tools)

    def _import(self, lent: Loan, touched: Collection[str]) -> None:
        if not os.path.isdir(lent.folder):
            self.rescued.add(lent.folder)  # by an attempt that was cut short
            return
        if not os.path.isdir(f"{lent.repository.common}/objects"):
            self.rescue(lent, "the repository is gone")
            return
        try:
            outcome = Outcome(lent, self._tools)
            importer = Importer(lent, outcome, self._record.id)
            importer.run(touched, self._snapshot_of(lent))
        except Refusal as error:
            self.rescue(lent, f"the import failed ({str(error).rpartition(';')[0] or error})")
            return
        for line in importer.notes:
            self.note(lent, line)
        self.account_for(lent, outcome, importer.landing)

    def _snapshot_of(self, lent: Loan) -> tuple[str, snapshot.Saved] | None:
        shelf = snapshot.shelf(self._tools.folders.state, self._journal.worktree)
        folder = f"{shelf}/{self._record.id}"
        if lent not in self._journal.loans or not os.path.exists(f"{folder}/snapshot"):
            return None
        number = self._journal.loans.index(lent)
        return f"{folder}/{number}", snapshot.load(folder).repositories[number]

    def _disarm(self, found: Sequence[str]) -> list[Loan]:
        from sandboxer.workspace.newcomers import Newcomers

        newcomers = Newcomers(self._tools, self._journal.loans, self._journal.roots)
        newcomers.handle(found)
        if names := files.relative(self._journal.worktree, newcomers.disarmed):
            self._record.fields["made_inert"] = names
            self._record.note(
                f"new or replaced git metadata was made inert: {some_of(names)};"
                " whatever could run a program is renamed *.inert"
            )
        if newcomers.failed:
            self._record.note(
                f"do not run git in what we could not make inert: {some_of(newcomers.failed)}"
            )
        return newcomers.submodules

    def _shut(self, too_deep: Sequence[str]) -> None:
        """Whatever lies in them, git cannot enter it now."""
        for path in too_deep:
            with files.Folder(os.path.dirname(path)) as parent:
                trees.shut(parent, os.path.basename(path))
        if too_deep:
            [name] = files.relative(self._journal.worktree, too_deep[:1])
            self._record.note(
                f"{name[:80]}... is nested too deeply to check, so it was locked; remove it"
            )
