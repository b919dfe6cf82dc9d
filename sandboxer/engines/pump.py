"""Copies from one descriptor to another without ever blocking the launcher."""

from __future__ import annotations

import os

from sandboxer.reactor import WRITABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from sandboxer.reactor import Reactor


class Pump:
    def __init__(
        self, reactor: Reactor, source: int, read: Callable[[], bytes | None], sink: int
    ) -> None:
        """`read` is called when `source` is ready. If it gives None, the pump stops."""
        self.pending = b""
        self._reactor, self._source, self._read, self._sink = reactor, source, read, sink

    def start(self) -> None:
        if self.pending:
            self._reactor.watch(self._sink, self._flush, WRITABLE)
        else:
            self._reactor.watch(self._source, self._fill)

    def stop(self) -> None:
        self._reactor.forget(self._source)
        self._reactor.forget(self._sink, WRITABLE)

    def _fill(self) -> None:
        self.stop()
        if (data := self._read()) is not None:
            self.pending = data
            self._flush()

    def _flush(self) -> None:
        # The flag may be shared with the user's shell, so it is off only for the one call.
        was_blocking = os.get_blocking(self._sink)
        os.set_blocking(self._sink, False)
        try:
            self.pending = self.pending[os.write(self._sink, self.pending) :]
        except BlockingIOError:
            pass
        except OSError:
            self.pending = b""  # hung up
        os.set_blocking(self._sink, was_blocking)
        self.stop()
        self.start()
