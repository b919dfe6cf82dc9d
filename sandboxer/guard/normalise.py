"""Undoes the ways of writing text so that a model reads it and a pattern does not."""

import functools
import re
import string
import unicodedata
from collections.abc import Iterator

_TAGS = {0xE0000 + code: code for code in range(0x20, 0x7F)}  # an invisible copy of ASCII
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_UNSEEN = ("Cf", "Mn", "Me")  # zero-width and direction marks, accents, variation selectors
_FILLERS = "\u115f\u1160\u3164\uffa0"  # letters by category, and blank on the screen
_LOOKALIKES = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u0501\u04bb\u0442\u043c\u043a\u043d"
    "\u03b1\u03b5\u03b9\u03bf\u03c1\u03c4\u03c5\u03bd\u03ba\u0131\u0261",
    "aeopcyxijsdhtmkh" + "aeioptuvkig",
)
_DIGITS_AS_LETTERS = bytes.maketrans(b"013457", b"oieast")
_KEPT = (string.ascii_lowercase + "013457\0").encode()
_DROPPED = bytes(code for code in range(256) if code not in _KEPT)
_SENTENCE_END = re.compile(rb"[.!?;](?<=\w\w.)(?=\s)")
_PIECE = 1 << 12


def fold(text: str) -> str:
    """Lower case, with wide, styled and tag letters made plain and invisible characters gone."""
    return _NOT_ASCII.sub(lambda run: "".join(map(_plain, run[0])), text).lower()


def fold_pattern(pattern: str) -> str:
    """A regular expression that matches folded text as the given one matches the original."""
    return _NOT_ASCII.sub(lambda run: re.escape(fold(run[0])), pattern)


@functools.lru_cache(maxsize=4096)
def _plain(char: str) -> str:
    """One at a time, as normalising a long run of accents takes quadratic time."""
    parts = unicodedata.normalize("NFKD", char.translate(_TAGS)).casefold()
    seen = (part for part in parts if unicodedata.category(part) not in _UNSEEN)
    return "".join(part for part in seen if part not in _FILLERS)


def folded_pieces(text: str) -> Iterator[str]:
    pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    return (piece.lower() if piece.isascii() else fold(piece) for piece in pieces)


def letters(folded: str) -> bytes:
    """Only a to z and the ends of sentences, so that no spacing or punctuation hides a phrase."""
    if not folded.isascii():
        folded = _NOT_ASCII.sub(lambda run: run[0].translate(_LOOKALIKES), folded)
    # A tool's result often comes as JSON, with its line breaks spelled out.
    plain = folded.encode("ascii", "ignore").replace(b"\0", b"").replace(b"\\n", b" ")
    return _SENTENCE_END.sub(b"\0", plain).translate(_DIGITS_AS_LETTERS, _DROPPED)
