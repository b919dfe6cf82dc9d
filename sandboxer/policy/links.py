"""Follows a path one step at a time, to learn which links lie on its way."""

from __future__ import annotations

import errno
import os

from sandboxer import paths
from sandboxer.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

_MOST_LINKS = 40  # as in the kernel


class Way(Value):
    real: str
    links: tuple[tuple[str, str], ...]  # each link's own real path, and its text

    def link_within(self, folders: Iterable[str]) -> str | None:
        """A link that whoever writes to `folders` could have pointed anywhere."""
        return next((link for link, _ in self.links if paths.any_holds(folders, link)), None)

    def is_within(self, folders: Collection[str]) -> bool:
        """Whether whoever writes to `folders` decides what is found here."""
        return bool(self.link_within(folders)) or paths.any_holds(folders, self.real)


def follow(path: str) -> Way | None:
    """None if the absolute `path` leads nowhere."""
    real = ""
    links: list[tuple[str, str]] = []
    ahead = path.split("/")[::-1]
    while ahead:
        step = ahead.pop()
        if step == "..":
            real = real.rpartition("/")[0]
        elif step not in ("", "."):
            try:
                text = os.readlink(f"{real}/{step}")
            except OSError as error:
                if error.errno != errno.EINVAL:
                    return None
                real = f"{real}/{step}"
                continue
            links.append((f"{real}/{step}", text))
            if len(links) > _MOST_LINKS:
                return None
            real = "" if text.startswith("/") else real
            ahead += text.split("/")[::-1]
    return Way(real or "/", tuple(links))
