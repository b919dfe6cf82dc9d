"""tree-sitter's parser, held to an amount of work in proportion to the script."""

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sandboxer.guard.shell.words import Unreadable

_BASH = Language(tree_sitter_bash.language())
_PIECE = 256
_MOST_REREADS = 40
_MOST_PIPES = 5000  # each link of a pipeline costs the parser kilobytes


def parse(source: bytes) -> Node:
    """Recovering from some syntax errors takes it quadratic time, spent on reading the same text
    again and again. So it is fed in pieces, and only so many.
    """
    if len(source) <= _PIECE * 2:
        return Parser(_BASH).parse(source).root_node
    if source.count(b"|") > _MOST_PIPES:
        raise Unreadable(f"holds more than {_MOST_PIPES} pipe signs")
    pieces_left = (len(source) // _PIECE + 50) * _MOST_REREADS

    def read(offset: int, _: object) -> bytes:
        nonlocal pieces_left
        pieces_left -= 1
        return source[offset : offset + _PIECE] if pieces_left > 0 else b""

    tree = Parser(_BASH).parse(read)
    if pieces_left <= 0:
        raise Unreadable("is too tangled to check")
    return tree.root_node
