"""File tools write only where the work is."""

import os
from collections.abc import Iterable, Sequence

from sandboxer.guard.actions import files_written, patched_files, scripts
from sandboxer.guard.places import PathLike, Places
from sandboxer.guard.shell.words import UNKNOWN
from sandboxer.guard.steps import Decision, Step, block, several
from sandboxer.paths import holds


class BoundaryChecker:
    """`scope` narrows the worktree, with globs as in .gitignore. `elsewhere` adds folders."""

    def __init__(
        self,
        worktree: PathLike | None = None,
        scope: Iterable[str] = (),
        *,
        elsewhere: Iterable[str] = (),
        home: PathLike | None = None,
    ) -> None:
        self._places = Places.of(worktree, home)
        self._elsewhere = [self._places.locate(folder) for folder in several(elsewhere)]
        self._globs, self._scope = several(scope), None
        if self._globs:
            from pathspec import GitIgnoreSpec

            self._scope = GitIgnoreSpec.from_lines(self._globs)

    def check(self, step: Step, history: Sequence[Step] = ()) -> Decision | None:
        if step.kind != "tool_call":
            return None
        paths = list(files_written(step))
        for script in scripts(step):  # Codex also takes a patch as a shell command
            if script.text.lstrip().startswith("apply_patch"):
                paths += (os.path.join(script.folder, p) for p in patched_files(script.text))
        for path in paths:
            if (found := self._judge(self._places.locate(path, step.cwd))) is not None:
                return found
        return None

    def _judge(self, path: str) -> Decision | None:
        shown = self._places.shown(path)[:200]
        if holds(self._places.worktree, path):
            if self._scope is not None and not self._scope.match_file(self._places.shown(path)):
                scope = ", ".join(self._globs)
                return block("outside_scope", f"{shown} is outside the scope: {scope}.", shown)
        elif UNKNOWN not in path and not any(self._covers(f, path) for f in self._elsewhere):
            message = f"{shown} is outside the worktree. Write under {self._places.worktree}."
            return block("outside_worktree", message, shown)
        return None

    def _covers(self, folder: str, path: str) -> bool:
        """/tmp does not bring with it a home, or a worktree's neighbours, that lie there."""
        apart = (self._places.home, os.path.dirname(self._places.worktree))
        return holds(folder, path) and not any(
            holds(place, path) and not holds(place, folder) for place in apart
        )
