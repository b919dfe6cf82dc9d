"""Turns the words of a syntax tree into the text that a program would be given."""

from abc import ABC, abstractmethod

from tree_sitter import Node

from sandboxer.guard.shell.words import UNKNOWN, Unreadable, expand_braces, unescape, unquote

EXPANSIONS = ("simple_expansion", "expansion", "command_substitution")


class Expander(ABC):
    def __init__(self, cwd: str, home: str, allowance: int) -> None:
        self.cwd, self.variables = cwd, {"HOME": home, "SHELL": "sh", "TMPDIR": "/tmp"}
        self._allowance, self._source = allowance, b""

    @abstractmethod
    def _run(self, node: Node, stdin: str) -> str:
        """What the commands in `node` would print."""

    def spend(self, text: str) -> str:
        """All text that is made passes through here, so that no script can multiply it."""
        self._allowance -= len(text) + 1
        if self._allowance < 0:
            raise Unreadable("expands to more than can be checked")
        return text

    def _words(self, nodes: list[Node]) -> list[str]:
        words: list[str] = []
        end = -1
        for node in nodes:
            node = node.children[0] if node.type == "command_name" and node.children else node
            value, kind = self._value(node), node.type
            if kind in EXPANSIONS:
                fields = value.split()
            elif kind == "concatenation" and any(self._text(c) == "{" for c in node.children):
                fields = list(expand_braces(value, self.spend))
            else:
                fields = [value]
            if words and fields and self._source[end : node.start_byte] in (b"", b"\\\n"):
                words[-1] = self.spend(words[-1] + fields.pop(0))  # the grammar split one word
            words += fields
            end = node.end_byte
        return words

    def _value(self, node: Node) -> str:
        match node.type:
            case "word" | "number":
                value = unquote(self._text(node), in_quotes=False)
            case "raw_string":
                value = self._text(node)[1:-1]
            case "ansi_c_string":
                value = unescape(self._text(node)[2:-1])
            case "string":
                value = self._spliced(node, node.start_byte + 1, node.end_byte - 1)
            case "concatenation":
                value = "".join(map(self._value, node.children))
            case "translated_string":
                value = self._value(node.children[-1])
            case "simple_expansion" | "expansion":
                value = self._variable(node)
            case "command_substitution" | "process_substitution":
                value = self._run(node, "").rstrip("\n")
            case _ if not node.is_named:  # a sign, such as ==
                value = unquote(self._text(node), in_quotes=False)
            case _:
                self._run(node, "")
                value = UNKNOWN
        return self.spend(value)

    def _variable(self, node: Node) -> str:
        self._run(node, "")  # for the substitutions in ${name:-$(...)}
        written = self._text(node).strip().lstrip("$").strip("{}").split(":?")[0]
        name, _, default = written.partition(":-")
        is_plain = default and not set(default) & set("$`'\"")
        value = self.cwd if name == "PWD" else self.variables.get(name, UNKNOWN)
        return default if is_plain and value in ("", UNKNOWN) else value

    def _spliced(self, node: Node, start: int, end: int) -> str:
        """Text in double quotes or in a here-document, with its expansions put in."""
        pieces: list[str] = []
        for child in node.named_children:
            if child.type not in ("string_content", "heredoc_content"):
                # The grammar counts the blanks before an expansion as part of it.
                written = self._source[child.start_byte : child.end_byte]
                begins = child.end_byte - len(written.lstrip())
                pieces += (self._quoted(start, begins), self._value(child))
                start = child.end_byte
        return "".join(pieces) + self._quoted(start, end)

    def _quoted(self, start: int, end: int) -> str:
        return unquote(self._source[start:end].decode(errors="replace"), in_quotes=True)

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")
