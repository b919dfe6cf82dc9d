"""The shell's quoting and options, on plain strings."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

# Private-use characters stand in for text that cannot be known before the script runs. They pass
# through variables, pipes and nested scripts like any other letter.
UNKNOWN = "\ue000"
DOWNLOADED = "\ue001"
ALL_BELOW = "/**"  # after a folder: what `find` lists

_ESCAPE = re.compile(r"\\(x[\da-fA-F]{1,2}|u[\da-fA-F]{4}|[0-7]{1,3}|.)", re.DOTALL)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
_BARE_ESCAPE = re.compile(r"\\(?:\n|(.))", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\(?:\n|([$`"\\]))')
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")


class Unreadable(Exception):
    """The script is past a limit. The message ends the sentence "This command ..."."""


def unescape(text: str) -> str:
    """Backslashes as in $'...', printf and JavaScript."""

    def plain(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "xu" and code[1:]:
            return chr(int(code[1:], 16))
        return chr(int(code, 8)) if code[0] in "01234567" else _CONTROLS.get(code, code)

    return _ESCAPE.sub(plain, text)


def unquote(text: str, in_quotes: bool) -> str:
    if "\\" not in text:
        return text
    return (_QUOTED_ESCAPE if in_quotes else _BARE_ESCAPE).sub(r"\1", text)


def expand_braces(word: str, spend: Callable[[str], str]) -> Iterator[str]:
    waiting = [word]
    while waiting:
        word = waiting.pop()
        if match := _BRACES.search(word):
            start, end = word[: match.start()], word[match.end() :]
            waiting += (spend(start + choice + end) for choice in reversed(match[1].split(",")))
        else:
            yield word


class Options(NamedTuple):
    given: dict[str, str]  # "-r" or "--recursive", and its value if it has one
    operands: list[str]

    def has(self, *names: str) -> bool:
        return self.value(*names) is not None

    def value(self, *names: str) -> str | None:
        """A long option may be cut short, as getopt and git allow."""
        for option, value in self.given.items():
            if option in names or (len(option) > 3 and any(n.startswith(option) for n in names)):
                return value
        return None


def parse_options(words: Sequence[str], valued: str = "", in_order: bool = False) -> Options:
    """`valued` lists the options that take a value. With `in_order` an operand ends them all."""
    takes_value = valued.split()
    given: dict[str, str] = {}
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            operands += rest
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            given[name] = next(rest, "") if name in takes_value and not equals else value
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:], 2):
                if f"-{letter}" in takes_value:
                    given[f"-{letter}"] = word[end:] or next(rest, "")
                    break
                given[f"-{letter}"] = ""
        else:
            operands += (word, *rest) if in_order else (word,)
    return Options(given, operands)
