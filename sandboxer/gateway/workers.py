"""Threads that run blocking code, and only while a socket has something for them.

A connection that is waiting is an entry in one epoll set and costs no thread. Whichever idle thread
the kernel wakes runs its callback, having first made sure that another is left waiting.
"""

import select
import threading
from collections.abc import Callable

_MOST_IDLE = 8
_STACK_SIZE = 1 << 20
_ONCE = select.EPOLLIN | select.EPOLLONESHOT


class Workers:
    def __init__(self, on_bug: Callable[[Exception], object]) -> None:
        self._on_bug = on_bug
        self._epoll = select.epoll()
        self._waiting: dict[int, tuple[tuple[int, ...], Callable[[], object]]] = {}
        self._lock = threading.Lock()
        self._idle = 1
        threading.stack_size(_STACK_SIZE)

    def when_readable(self, callback: Callable[[], object], *fds: int) -> None:
        """Call back once, when the first of `fds` is readable or broken."""
        with self._lock:
            for fd in fds:
                self._waiting[fd] = fds, callback
                try:
                    self._epoll.modify(fd, _ONCE)
                except FileNotFoundError:
                    self._epoll.register(fd, _ONCE)

    def run(self) -> None:
        """Never returns."""
        self._work(lasting=True)

    def _work(self, lasting: bool = False) -> None:
        while True:
            [(fd, _)] = self._epoll.poll(-1, 1)
            with self._lock:
                if fd not in self._waiting:  # another of its group came first
                    continue
                fds, callback = self._waiting[fd]
                for each in fds:
                    del self._waiting[each]
                self._idle -= 1
                alone = not self._idle
            if alone:
                self._add_thread()
            try:
                callback()
            except Exception as error:  # one connection is lost, and the others go on
                self._on_bug(error)
            del callback
            with self._lock:
                if self._idle >= _MOST_IDLE and not lasting:
                    return
                self._idle += 1

    def _add_thread(self) -> None:
        with self._lock:
            self._idle += 1
        try:
            threading.Thread(target=self._work, daemon=True).start()
        except RuntimeError:  # at the user's process limit: make do with the threads we have
            with self._lock:
                self._idle -= 1
