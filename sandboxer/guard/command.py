"""Stops the commands that destroy work, however they are wrapped or spelled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from sandboxer.guard.actions import files_written, scripts
from sandboxer.guard.dangers import PRESETS
from sandboxer.guard.places import PathLike, Places
from sandboxer.guard.shell.calls import WRITE, Command
from sandboxer.guard.shell.reader import read_script
from sandboxer.guard.shell.words import Unreadable
from sandboxer.guard.steps import Decision, Step, block, one_of, several


class CommandChecker:
    """`allow` and `deny` hold globs for one simple command, as in "terraform apply *".

    `deny` wins, and also matches the start of a command. `allow` lifts the preset's rules.
    `exists` is asked about a .env by its absolute path. Without it, each is taken to exist.
    """

    def __init__(
        self,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        *,
        preset: str = "default",
        worktree: PathLike | None = None,
        home: PathLike | None = None,
        exists: Callable[[str], bool] = lambda path: True,
    ) -> None:
        self._allow = [" ".join(glob.split()) for glob in several(allow)]
        self._deny = [" ".join(glob.split()) for glob in several(deny)]
        self._rules = PRESETS[one_of(list(PRESETS), preset, "preset")]
        self._places = Places.of(worktree, home)._replace(may_exist=exists)

    def check(self, step: Step, history: Sequence[Step] = ()) -> Decision | None:
        if step.kind != "tool_call":
            return None
        try:
            for command in self._commands(step):
                if (found := self._judge(command)) is not None:
                    return found
        except Unreadable as limit:
            message = f"This command {limit}. Split it up, and write large files with a file tool."
            return block("unreadable_command", message, step.tool[:100])
        return None

    def _commands(self, step: Step) -> Iterator[Command]:
        cwd = self._places.locate(step.cwd)
        for path in files_written(step):
            yield Command([WRITE, path], cwd)
        for script in scripts(step):
            start = self._places.locate(script.folder, cwd) if script.folder else cwd
            yield from read_script(script.text, start, self._places)

    def _judge(self, command: Command) -> Decision | None:
        if self._allow or self._deny:
            line = self._line(command)
            for glob in self._deny:
                if _matches(line.lower(), glob.lower().removesuffix(" *") + " *"):
                    return block("command_denied", f"The user does not allow `{glob}`.", glob)
            if any(_matches(line, glob) for glob in self._allow):
                return None
        for rule in self._rules:
            if (found := rule(command, self._places)) is not None:
                return found
        return None

    def _line(self, command: Command) -> str:
        if command.words[0] == WRITE and len(command.words) == 2:
            path = self._places.locate(command.words[1], command.cwd)
            return f"{WRITE} {self._places.shown(path)}"
        return " ".join(command.words)


def _matches(line: str, glob: str) -> bool:
    """A final " *" also stands for nothing."""
    return fnmatchcase(line, glob) or fnmatchcase(line, glob.removesuffix(" *"))
