"""One simple command: as the rules see it, and as the reader follows it."""

from typing import NamedTuple, Protocol

from sandboxer.guard.places import Places

WRITE = ">"  # the name of the command that stands for a redirect, or for a file tool's write


class Command(NamedTuple):
    words: list[str]  # the first is a program's bare name; git's own options are taken out
    cwd: str
    absent: str = ""  # a file that the script has just found missing


class Shell(Protocol):
    cwd: str
    places: Places
    variables: dict[str, str]
    commands: list[Command]

    def script(self, text: str, stdin: str) -> str: ...
    def command(self, words: list[str], stdin: str, depth: int) -> str: ...
    def spend(self, text: str) -> str: ...


class Call(NamedTuple):
    shell: Shell
    name: str
    arguments: list[str]
    stdin: str
    depth: int

    def run(self, words: list[str], stdin: str = "") -> str:
        return self.shell.command(words, stdin, self.depth + 1)

    def run_script(self, text: str, stdin: str = "") -> str:
        """In a shell of its own."""
        cwd = self.shell.cwd
        output = self.shell.script(text, stdin)
        self.shell.cwd = cwd
        return output
