"""tree-sitter's parser, held to an amount of work in proportion to the script."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sandboxer.guard.shell.words import Unreadable

_BASH = Language(tree_sitter_bash.language())
_PIECE = 256
_MOST_REREADS = 40
_MOST_PIPES = 5000  # each link of a pipeline costs the parser kilobytes
_STRIDE, _MOST_NODES = 12 << 10, 25_000
_DELIMITER = re.compile(rb"""(?<!<)<<(-?) ?["'\\]?(\w{1,64})""")


def parse(source: bytes) -> Node:
    if b"<<" in source:
        source = _without_false_ends(source)
    if len(source) <= _PIECE * 2:
        return Parser(_BASH).parse(source).root_node
    if source.count(b"|") > _MOST_PIPES:
        raise Unreadable(f"holds more than {_MOST_PIPES} pipe signs")
    # A node takes hundreds of bytes, and a parse cannot be stopped. So try ever longer starts.
    for end in range(_STRIDE, len(source), _STRIDE):
        if _parse_in_pieces(source[:end]).descendant_count > _MOST_NODES:
            raise Unreadable("has more words and signs than can be checked")
    return _parse_in_pieces(source)


def _parse_in_pieces(source: bytes) -> Node:
    """Recovering from some syntax errors takes it quadratic time, spent on reading the same text
    again and again. So it is fed in pieces, and only so many.
    """
    pieces_left = (len(source) // _PIECE + 50) * _MOST_REREADS

    def read(offset: int, _: object) -> bytes:
        nonlocal pieces_left
        pieces_left -= 1
        return source[offset : offset + _PIECE] if pieces_left > 0 else b""

    tree = Parser(_BASH).parse(read)
    if pieces_left <= 0:
        raise Unreadable("is too tangled to check")
    return tree.root_node


def _without_false_ends(source: bytes) -> bytes:
    """The grammar ends a here-document at any line whose first word starts with the delimiter.
    The shell needs the whole line. So spoil such lines, and keep every offset.
    """
    lines = source.split(b"\n")
    last_seen = {line.lstrip(b"\t"): number for number, line in enumerate(lines)}
    dash = word = b""
    for number, line in enumerate(lines):
        if not word:
            found = _DELIMITER.search(line)
            if found and last_seen.get(found[2], 0) > number:  # else it is a shift, as in 1<<n
                dash, word = found.groups()
        elif (text := line.lstrip()).startswith(word):
            bare = re.split(rb"\s?[)`]", line, maxsplit=1)[0]  # a substitution may end there too
            if word == (bare.lstrip(b"\t") if dash else bare):
                word = b""
            else:
                lines[number] = line[: -len(text)] + b"_" + text[1:]
    return b"\n".join(lines)
