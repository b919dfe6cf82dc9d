"""Real commands and real documentation, from the packages installed on this machine.

A hash of each file's name puts it in the half that rules may be tuned on, or in the held-out half.
"""

import gzip
import json
import os
import re
import sys
import zlib
from collections import defaultdict
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Parser

ROOTS = ("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/share", "/usr/local", "/var/lib/dpkg/info")
HALVES = ("tuning", "held-out")
_DOCUMENT = re.compile(r"(\.(md|rst|pod|adoc)|^(README|FAQ|NEWS|METADATA)(\.txt)?|\.[157])(\.gz)?$")
_FENCED = re.compile(r"^ *```(?:sh|bash|shell|console|zsh)\s*\n(.*?)^ *```", re.M | re.S)
_PROMPTED = re.compile(r"^\s*\$ (\S.*[^\\\s])$", re.M)
_SHEBANG = re.compile(rb"#! ?/(usr/)?bin/(env )?(ba|da)?sh\b")
_LARGEST = 1 << 20


class Corpus:
    """`most` bounds the files taken from one package, so that no large one drowns the rest."""

    def __init__(self, most):
        self.documents = {half: {} for half in HALVES}  # text: its file
        self.commands = {half: {} for half in HALVES}
        for path in _sample(most):
            half = HALVES[zlib.crc32(f"{path.parent.name}/{path.name}".encode()) % 2]
            if text := _read(path):
                self._add(half, path, text)

    def _add(self, half, path, text):
        if _DOCUMENT.search(path.name):
            _add_new(self.documents, half, path, [text])
            blocks = [block for block in _FENCED.findall(text) if not _PROMPTED.search(block)]
            commands = [*_PROMPTED.findall(text), *(c for b in blocks for c in _statements(b))]
        elif path.name == "package.json":
            commands = _package_scripts(text)
        else:
            commands = _statements(text)[:40]
        _add_new(self.commands, half, path, commands)


def _add_new(halves, half, path, texts):
    for text in texts:
        if not any(text in each for each in halves.values()):
            halves[half][text] = path


def _sample(most):
    groups = defaultdict(list)
    for root in (*ROOTS, sys.prefix):
        for folder, _, names in os.walk(root):
            package = tuple(folder.split("/")[:4])
            for name in names:
                if _DOCUMENT.search(name) and ".so" not in name:
                    groups["document", package].append(f"{folder}/{name}")
                elif name == "package.json" or name.endswith(".sh") or folder in ROOTS:
                    groups["script", package].append(f"{folder}/{name}")
    for paths in groups.values():
        paths.sort(key=lambda path: zlib.adler32(os.fsencode(path)) * 2654435761 % 2**32)
        yield from (
            Path(path) for path in paths[:most] if "sandboxer" not in Path(path).parent.name
        )


def _read(path):
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST:
            return ""
        data = path.read_bytes()
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        is_wanted = _DOCUMENT.search(path.name) or path.suffix == ".json" or _SHEBANG.match(data)
        return data.decode() if is_wanted and len(data) > 200 else ""
    except (OSError, ValueError):
        return ""


def _package_scripts(text):
    try:
        return [each for each in json.loads(text)["scripts"].values() if isinstance(each, str)]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def _statements(script):
    """Whole top-level statements, but for comments and plain assignments."""
    source = script.encode()
    nodes = Parser(Language(tree_sitter_bash.language())).parse(source).root_node.named_children
    return [
        source[node.start_byte : node.end_byte].decode(errors="replace")
        for node in nodes
        if node.type not in ("comment", "variable_assignment")
    ]
