"""Finds the tool calls in a JavaScript program by its string literals, without running it."""

import re
from collections.abc import Iterator

from sandboxer.guard.shell.words import UNKNOWN, unescape

# Each branch matches to the end of its line or of the source at worst, so nothing is read twice.
_TOKEN = re.compile(
    r"""//.*+ | /\*(?s:.*?)(?:\*/|\Z)
    | "(?:[^"\\\n]++|\\(?s:.))*+"? | '(?:[^'\\\n]++|\\(?s:.))*+'? | `(?:[^`\\]++|\\(?s:.))*+`?
    | [\w$]++ | \S""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"(?<!\\)\$\{[^{}]*+\}")
_TOOL = re.compile(r"""\btools\s*+(?:\.|\[\s*+["'`])\s*+(\w++)""")
_QUOTES = "\"'`"
_SHELL_TOOLS = {"exec_command", "shell", "shell_command", "write_stdin"}
_SCRIPT_KEYS = ("cmd", "command", "chars")


def tools_called(source: str) -> list[str]:
    return _TOOL.findall(source)


def literals(source: str) -> list[str]:
    return [_value(token) for token in _tokens(source) if token[0] in _QUOTES]


def commands(source: str) -> Iterator[tuple[str, str]]:
    """Each script, and the folder that it starts in."""
    if _SHELL_TOOLS.isdisjoint(tools_called(source)):
        return
    is_computed = False
    for table in _tables(_tokens(source)):
        for key in table.keys() & _SCRIPT_KEYS:
            if (script := table[key]) is None:
                is_computed = True
            else:
                folder = table.get("workdir", "")
                yield script, UNKNOWN if folder is None else folder
    if is_computed:  # as in `for (const cmd of [...])`: any literal may be what runs
        yield from ((text, "") for text in literals(source) if not text.startswith("*** "))


def _tokens(source: str) -> list[str]:
    return [token for token in _TOKEN.findall(source) if not token.startswith(("//", "/*"))]


def _tables(tokens: list[str]) -> Iterator[dict[str, str | None]]:
    """Each object's keys, with their values where those are one plain literal."""
    unclosed: list[dict[str, str | None]] = []
    for index, token in enumerate(tokens):
        if token == "{":
            unclosed.append({})
        elif token == "}" and unclosed:
            yield unclosed.pop()
        elif unclosed and tokens[index - 1] in "{,":
            match tokens[index + 1 : index + 4]:
                case [":", value, "," | "}"] if value[0] in _QUOTES:
                    unclosed[-1][token.strip(_QUOTES)] = _value(value)
                case [":" | "," | "}", *_]:
                    unclosed[-1][token.strip(_QUOTES)] = None
    yield from unclosed


def _value(literal: str) -> str:
    text = literal[1:].removesuffix(literal[0])
    return unescape(_PLACEHOLDER.sub(UNKNOWN, text) if literal[0] == "`" else text)
