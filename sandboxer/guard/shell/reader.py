"""Walks a script's syntax tree in order, following its variables, pipes and working folder.

Every branch counts as taken, and every function as called.
"""

import re
from collections.abc import Sequence

from tree_sitter import Node

from sandboxer.guard.places import Places
from sandboxer.guard.shell import programs
from sandboxer.guard.shell.calls import WRITE, Command
from sandboxer.guard.shell.expansion import EXPANSIONS, Expander
from sandboxer.guard.shell.syntax import parse
from sandboxer.guard.shell.words import UNKNOWN, Unreadable, unquote

LONGEST_SCRIPT = 1 << 17  # the most that the kernel lets `sh -c` be given
DEEPEST = 100
_GROWTH = 20  # times its own size that a script may come to, with all its expansions
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_WORDS = (*EXPANSIONS, "word", "command_name", "concatenation", "string", "raw_string", "number")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_FILE_TEST = re.compile(r"""(! )?(?:\[\[?|test) (! )?-[efs] ["']?([\w./-]++)["']?(?: \]\]?)?""")
_BACKQUOTED = re.compile(r"(?<!\\)`([^`]*+)`")
_MOST_ROUNDS, _LONGEST_BODY = 8, 500  # a `for` within these is followed round by round
_OVERWRITES = {">", ">|", "&>", ">&"}


def read_script(script: str, cwd: str, places: Places) -> list[Command]:
    if len(script) > LONGEST_SCRIPT:
        raise Unreadable(f"is longer than {LONGEST_SCRIPT >> 10} KiB")
    reader = _Reader(cwd, places, _GROWTH * len(script) + 100_000)
    reader.script(script.removeprefix("\ufeff").replace("\r\n", "\n"), "")
    return reader.commands


class _Reader(Expander):
    """Its methods take what a command would read, and return what it would print."""

    def __init__(self, cwd: str, places: Places, allowance: int) -> None:
        super().__init__(cwd, places.home, allowance)
        self.places = places
        self.commands: list[Command] = []
        self._depth = 0

    def script(self, text: str, stdin: str) -> str:
        outer, self._source = self._source, self.spend(text).encode(errors="replace")
        output = self._run(parse(self._source), stdin)
        self._source = outer
        return output

    def command(self, words: list[str], stdin: str, depth: int) -> str:
        return programs.run(self, words, stdin, depth)

    def _run(self, node: Node, stdin: str, redirects: Sequence[Node] = ()) -> str:
        self._depth += 1
        if self._depth > DEEPEST:
            raise Unreadable("is nested too deeply to check")
        match node.type:
            case "redirected_statement":
                output = self._redirected(node, stdin, redirects)
            case "list" | "pipeline":
                output = self._chain(node, stdin, redirects)
            case "variable_assignment":
                output = self._assign(node)
            case "for_statement":
                output = self._for(node, self._redirect(redirects, stdin, [])[0])
            case "command_substitution" if "\\`" in (text := self._text(node)) and text[0] == "`":
                output = self.script(unquote(text[1:-1], in_quotes=True), stdin)
            case _:
                output = self._statement(node, stdin, redirects)
        self._depth -= 1
        return self.spend(output)

    def _redirected(self, node: Node, stdin: str, outer: Sequence[Node]) -> str:
        redirects = [*(child for child in node.children if child.type in _REDIRECTS), *outer]
        if body := node.child_by_field_name("body"):
            return self._run(body, stdin, redirects)
        self._redirect(redirects, stdin, [])
        return ""

    def _chain(self, node: Node, stdin: str, redirects: Sequence[Node]) -> str:
        """The grammar nests a chain to the left, and hangs the last link's redirects on it all."""
        kind, cwd = node.type, self.cwd
        links: list[Node] = []
        while node.type == kind and node.named_children:
            node, *rest = node.named_children
            links += reversed(rest)
        outputs, last, previous = [], (links or [node])[0], node
        for link in (node, *reversed(links)):
            first = len(self.commands)
            outputs.append(self._run(link, stdin, redirects if link == last else ()))
            sign = self._source[previous.end_byte : link.start_byte].strip()
            if sign in (b"&&", b"||"):
                self._note_if_missing(previous, sign == b"&&", first)
            previous = link
            if kind == "pipeline" and link.type == "command":
                self.cwd = cwd  # each link has a shell of its own
            if kind == "pipeline" and link.type != "comment":
                stdin = outputs.pop()
        return stdin if kind == "pipeline" else "".join(outputs)

    def _note_if_missing(self, test: Node, held: bool, first: int) -> None:
        """The commands from `first` on run only if `test` held, or only if it did not."""
        found = _FILE_TEST.fullmatch(self._text(test))
        if found and held == (bool(found[1]) != bool(found[2])):
            later = self.commands[first:]
            self.commands[first:] = [command._replace(absent=found[3]) for command in later]

    def _assign(self, node: Node) -> str:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        text = self._value(value) if value else ""
        if name:
            is_plain = name.next_sibling is not None and name.next_sibling.type == "="
            self.variables[self._text(name)] = text if is_plain else UNKNOWN
        return ""

    def _for(self, node: Node, stdin: str) -> str:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        values = self._words(node.children_by_field_name("value"))
        if not (name and body):
            return ""
        text = self._text(body)
        if not 0 < len(values) <= _MOST_ROUNDS or len(text) > _LONGEST_BODY or "for " in text:
            values = [UNKNOWN]
        outputs = []
        for value in values:
            self.variables[self._text(name)] = value
            outputs.append(self._run(body, stdin))
        return "".join(outputs)

    def _statement(self, node: Node, stdin: str, redirects: Sequence[Node]) -> str:
        kind, cwd, children = node.type, self.cwd, node.children
        redirects = [*(child for child in children if child.type in _REDIRECTS), *redirects]
        children = [child for child in children if child.type not in _REDIRECTS]
        # What does not parse may still run, so loose words in an error count as a command.
        is_command = kind in ("command", "ERROR")
        parts, outputs = [], []
        if not is_command:
            stdin, sequels = self._redirect(redirects, stdin, [])
        for child in children:
            if is_command and (child.type in _WORDS or _is_argument(child, kind)):
                parts.append(child)
            elif child.named_child_count:
                first = len(self.commands)
                outputs.append(self._run(child, stdin))
                if kind == "if_statement" and len(self.commands) > first:
                    self._note_if_missing(children[1], not child.type.endswith("_clause"), first)
        if is_command:
            stdin, sequels = self._redirect(redirects, stdin, parts)
            outputs.append(self.command(self._words(parts), stdin, 0))
        if kind in ("subshell", *_SUBSTITUTIONS):
            self.cwd = cwd
        output = "".join(outputs)
        for sequel in sequels:
            output = self._run(sequel, output if sequel.type == "pipeline" else "")
        return output

    def _redirect(
        self, redirects: Sequence[Node], stdin: str, arguments: list[Node]
    ) -> tuple[str, list[Node]]:
        """Returns the new input, and the rest of a line that the grammar put in a here-document.
        Words after a redirect are added to `arguments`.
        """
        sequels, waiting = [], list(reversed(redirects))
        while waiting:
            node = waiting.pop()
            if node.type == "heredoc_redirect":
                for child in node.named_children:
                    if child.type == "heredoc_body":
                        stdin = self._here_document(node, child)
                    elif child.type in _REDIRECTS:
                        waiting.append(child)
                    elif child.type in _WORDS:
                        arguments.append(child)
                    else:
                        sequels.append(child)
            else:
                stdin = self._redirect_file(node, stdin, arguments)
        return stdin, [sequel for sequel in sequels if sequel.named_child_count]

    def _here_document(self, redirect: Node, body: Node) -> str:
        mark = "".join(self._text(c) for c in redirect.children if c.type == "heredoc_start")
        if set(mark) & set("'\"\\"):
            return self._text(body)
        for script in _BACKQUOTED.findall(self._text(body)):  # which the grammar overlooks here
            self.script(script, "")
        return self._spliced(body, body.start_byte, body.end_byte)

    def _redirect_file(self, node: Node, stdin: str, arguments: list[Node]) -> str:
        words = [child for child in node.named_children if child.type != "file_descriptor"]
        if not words:
            return stdin
        target, operators = self._value(words[0]), {child.type for child in node.children}
        arguments += words[1:]
        if "<<<" in operators:
            return target
        if "<" in operators:
            return target if words[0].type == "process_substitution" else UNKNOWN
        if operators & _OVERWRITES:
            self.commands.append(Command([WRITE, target], self.cwd))
        return stdin


def _is_argument(child: Node, parent: str) -> bool:
    is_apart = child.type in ("variable_assignment", "subshell", "comment")
    return parent == "command" and not is_apart
