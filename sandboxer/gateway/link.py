"""The gateway's line to the launcher. process.py is at the other end."""

import marshal
import threading
from typing import Any

from sandboxer.linux.descriptors import Channel

_LONGEST_WORD = 500
_JOBS_AT_ONCE = 16


class JobFailed(Exception):
    """The message is fit to show, and holds no secret."""


class Link:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._jobs = threading.Semaphore(_JOBS_AT_ONCE)

    def tell(self, *words: object) -> None:
        self._channel.send(_encode(words))

    def ask(self, *words: object) -> Any:
        return self.ask_for_descriptors(*words)[0]

    def ask_for_descriptors(self, *words: object) -> tuple[Any, list[int]]:
        with self._jobs:
            ours, theirs = Channel.pair()
            self._channel.send(_encode(("job", *words)), [theirs.fd])
            theirs.close()
            answer, fds = ours.receive()
            ours.close()
        problem, result = marshal.loads(answer) if answer else ("the launcher gave no answer", None)
        if problem:
            raise JobFailed(problem)
        return result, fds


def _encode(words: tuple[object, ...]) -> bytes:
    cleaned = (str(word)[:_LONGEST_WORD].replace("\0", " ") for word in words)
    return "\0".join(cleaned).encode(errors="replace")
