"""The launcher's event loop. It has one thread, since it forks."""

from __future__ import annotations

import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Callback = Callable[[], object]

READABLE, WRITABLE = select.POLLIN, select.POLLOUT
_BROKEN = select.POLLHUP | select.POLLERR | select.POLLNVAL
_LONGEST_WAIT = 3600.0


class Reactor:
    """Callbacks must not block: signals and caps wait for them."""

    def __init__(self) -> None:
        self._watchers: dict[tuple[int, int], Callback] = {}
        self._timers: list[tuple[float, Callback]] = []

    def watch(self, fd: int, callback: Callback, event: int = READABLE) -> None:
        """Call back whenever `fd` is ready, or broken, until it is forgotten."""
        self._watchers[fd, event] = callback

    def forget(self, fd: int, event: int = READABLE) -> None:
        self._watchers.pop((fd, event), None)

    def after(self, seconds: float, callback: Callback) -> None:
        self._timers.append((time.monotonic() + seconds, callback))

    def run_until(self, done: Callable[[], bool]) -> None:
        while not done():
            self._wait_for_descriptors()
            now = time.monotonic()
            due = [callback for when, callback in self._timers if when <= now]
            self._timers = [timer for timer in self._timers if timer[0] > now]
            for callback in due:
                if not done():
                    callback()

    def _wait_for_descriptors(self) -> None:
        wanted: dict[int, int] = {}
        for fd, event in self._watchers:
            wanted[fd] = wanted.get(fd, 0) | event
        poll = select.poll()
        for fd, events in wanted.items():
            poll.register(fd, events)
        now = time.monotonic()
        wait = min([_LONGEST_WAIT] + [when - now for when, _ in self._timers])
        for fd, happened in poll.poll(max(wait, 0) * 1000):
            for event in (READABLE, WRITABLE):
                if happened & (event | _BROKEN) and (callback := self._watchers.get((fd, event))):
                    callback()
