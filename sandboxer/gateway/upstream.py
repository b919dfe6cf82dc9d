"""The one connection to the outside that a client's connection keeps between requests."""

from sandboxer.gateway.company import Proxy
from sandboxer.gateway.decide import Admission
from sandboxer.gateway.dial import Dialer
from sandboxer.gateway.http import Reader
from sandboxer.gateway.streams import Stream


class Upstream:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._place: tuple[str, Admission] | None = None
        self._reader: Reader | None = None
        self.proxy: Proxy | None = None  # set if the other end is the host's proxy, not the site

    def adopt(self, scheme: str, to: Admission, stream: Stream) -> None:
        self._place, self._reader = (scheme, to), Reader(stream, requests=False)

    def reuse(self, scheme: str, to: Admission) -> Reader | None:
        reader = self._reader
        if not reader or self._place != (scheme, to):
            return None
        # Between answers it has nothing to say but goodbye.
        return None if reader.has_pending() or reader.stream.is_readable() else reader

    def open(self, scheme: str, to: Admission) -> Reader:
        self.close()
        stream, self.proxy = self._dialer.for_requests(scheme, to)
        self.adopt(scheme, to, stream)
        assert self._reader
        return self._reader

    def release(self) -> None:
        """It has a new owner."""
        self._reader = None

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None
