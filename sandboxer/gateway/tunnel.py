"""Passes bytes both ways between two streams until both directions have ended."""

import threading
from collections.abc import Callable
from functools import partial

from sandboxer.gateway.streams import SinkGone, Stream, deliver, move
from sandboxer.gateway.workers import Workers

Filter = Callable[[bytes], bytes]


class _Quiet(Exception):
    """Nothing came after all, so the thread is better used elsewhere."""


def _give_up(seconds: int) -> None:
    raise _Quiet


class Tunnel:
    """Each direction runs by itself, so that a full buffer one way never stalls the other."""

    def __init__(self, workers: Workers, client: Stream, upstream: Stream) -> None:
        self._workers, self._client, self._upstream = workers, client, upstream
        self._lock = threading.Lock()
        self._directions = 2
        self._broken = False
        client.on_silence = upstream.on_silence = _give_up

    def start(self, filter_answers: Filter | None = None) -> None:
        self._pump(self._client, self._upstream, None, ready=False)
        self._pump(self._upstream, self._client, filter_answers, ready=False)

    def _pump(
        self, source: Stream, sink: Stream, change: Filter | None, ready: bool = True
    ) -> None:
        try:
            while ready or source.has_pending():
                ready = False
                if not self._step(source, sink, change):
                    return self._end(sink)
        except _Quiet:
            pass
        except SinkGone:
            # What the sink sent before it went is still passed on, by the other direction.
            self._broken = True
            return self._end(None)
        except OSError:
            self._broken = True
            return self._end(sink)
        return self._workers.when_readable(partial(self._pump, source, sink, change), source.fd)

    @staticmethod
    def _step(source: Stream, sink: Stream, change: Filter | None) -> int:
        if not change:
            return move(source, sink)
        data = source.receive()
        deliver(sink, change(data))
        return len(data)

    def _end(self, sink: Stream | None) -> None:
        if sink and self._broken:
            sink.abort()
        elif sink:
            sink.finish()
        with self._lock:
            self._directions -= 1
            if self._directions:
                return
        self._client.close()
        self._upstream.close()
