"""Follows a path one step at a time, to learn which links lie on its way."""

from __future__ import annotations

import errno
import os

from sandboxer.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

_MOST_LINKS = 40  # as in the kernel


class Way(Value):
    real: str
    links: tuple[tuple[str, str], ...]  # each link's own real path, and its text

    def link_within(self, exposed: Container[str]) -> str | None:
        """A link that a command could have pointed anywhere."""
        return next((link for link, _ in self.links if link in exposed), None)

    def is_within(self, exposed: Container[str]) -> bool:
        """Whether a command could have decided what is found here."""
        return bool(self.link_within(exposed)) or self.real in exposed


def follow(path: str) -> Way | None:
    """None if the absolute `path` leads nowhere, or by /proc, whose links differ by process."""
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
            if len(links) > _MOST_LINKS or f"{real}/".startswith("/proc/"):
                return None
            real = "" if text.startswith("/") else real
            ahead += text.split("/")[::-1]
    return Way(real or "/", tuple(links))
