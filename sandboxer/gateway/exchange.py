"""Forwards one request that has been allowed, and relays its answer as it comes."""

import contextlib
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from sandboxer import hosts
from sandboxer.gateway import dial, http
from sandboxer.gateway.decide import Admission
from sandboxer.gateway.http import Head, Reader
from sandboxer.gateway.problems import Cut, Problem
from sandboxer.gateway.secrets import Mask
from sandboxer.gateway.services import Services
from sandboxer.gateway.streams import CHUNK, SinkGone, Stream, deliver
from sandboxer.gateway.tunnel import Tunnel
from sandboxer.gateway.upstream import Upstream
from sandboxer.routes import Credential

_WRITES = ("POST", "PUT", "PATCH")
_UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
_ARCHIVE = re.compile(rb"tar|zip|compress|archive|octet-stream")
_ABANDONED_SECONDS = 5
_LONGEST_CALL_SECONDS = 600


class Observer(Protocol):
    """Sees an answer before the client does."""

    must_finish: bool  # read it to its end even if the client leaves

    def begin(self, response: Head) -> None: ...
    def feed(self, piece: bytes) -> None: ...
    def end(self) -> None: ...


class Exchange:
    credentials: tuple[Credential, ...] = ()
    observer: Observer | None = None
    # Between the observer and the client, for a successful answer. An empty piece ends it.
    censor: Callable[[bytes], bytes] | None = None
    body: Iterable[bytes] | None = None  # replaces the client's, for whoever has read that

    def __init__(
        self, services: Services, client: Reader, upstream: Upstream, request: Head
    ) -> None:
        self.services, self.client, self.request = services, client, request
        self._upstream = upstream
        self.answered = False  # from then on, a failure can only be shown by cutting
        self.body_is_read = not (request.length or request.chunked)
        self.keep_alive = request.keep_alive and request.version == "1.1"
        self.became_tunnel = False
        self._is_sending = False

    def read_body(self) -> Iterator[bytes]:
        self._invite_body()
        yield from self.client.read_body(self.request)
        self.body_is_read = True

    def _invite_body(self) -> None:
        if self.request.fields.pop(b"expect", b"").lower() == b"100-continue":
            self.client.stream.send(b"HTTP/1.1 100 Continue\r\n\r\n")

    def forward(self, scheme: str, to: Admission, target: str) -> None:
        request, vault = self.request, self.services.vault
        if self.credentials:
            vault.sign(request, self.credentials)
        reused = self._upstream.reuse(scheme, to)
        server = reused or self._upstream.open(scheme, to)
        proxy = self._upstream.proxy  # whose error pages may repeat its password
        mask = vault.mask_for(to.host, to.port, proxy.token if proxy else b"")
        if mask or self.observer:  # we must be able to read the answer
            request.set(b"Accept-Encoding", b"identity")
            request.remove(b"sec-websocket-extensions")
        repeatable = reused and request.method in ("GET", "HEAD") and self.body_is_read
        response = self._ask(server, self._request_head(scheme, to, target))
        if not response and repeatable:  # it closed just as we asked
            self._upstream.close()
            self.body = ()
            return self.forward(scheme, to, target)
        if not response and reused and not self.observer:
            raise Cut  # as without us: a client knows whether it may try again, and a 502 is final
        if not response:
            raise Problem(502, f"{to.host} closed the connection without a valid answer")
        if response.status == 401:
            vault.reject(self.credentials)
        if response.status == 101:
            self._switch_protocols(server, response, mask)
        else:
            self._relay(server, response, mask)
            if not (response.keep_alive and self.body_is_read):
                self._upstream.close()
        return None

    def _request_head(self, scheme: str, to: Admission, target: str) -> bytes:
        request = self.request
        site = _site(scheme, to, request.get(b"host").decode("latin-1"))
        lines = b"Host: %s\r\n%s" % (site.encode(), http.framing(request.length, request.chunked))
        if request.wants_websocket and not self.observer:
            lines += _UPGRADE
        elif to.inspected and (request.length or request.chunked) and request.method not in _WRITES:
            # A server that expects no body here could read it as a request that we never checked.
            lines += b"Connection: close\r\n"
        if proxy := self._upstream.proxy:
            target, lines = f"http://{site}{target}", lines + dial.login(proxy)
        return request.serialise(f"{request.method} {target} HTTP/1.1", lines)

    def _ask(self, server: Reader, head: bytes) -> Head | None:
        server.stream.on_silence = self._while_waiting
        request = self.request
        if not self.observer and (request.chunked or (request.length or 0) > CHUNK):
            return self._ask_while_listening(server, head)
        with contextlib.suppress(SinkGone):  # it may have said why before it closed
            self._send(server.stream, head)
        return self._read_answer(server)

    def _ask_while_listening(self, server: Reader, head: bytes) -> Head | None:
        """A server may refuse a large upload and read no more of it, which would stall us."""
        heard: list[Head | None] = []

        def listen() -> None:
            with contextlib.suppress(SinkGone):
                heard.append(reply := self._read_answer(server))
                if self._is_sending and (not reply or reply.status >= 300):
                    server.stream.stop_sending()
                    if reply:
                        reply.keep_alive = False

        self._is_sending = True
        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            with contextlib.suppress(SinkGone):
                self._send(server.stream, head)
        except Exception:
            server.stream.abort()  # which wakes the listener
            raise
        finally:
            self._is_sending = False
            listener.join()
        if not heard:
            raise SinkGone
        return heard[0]

    @staticmethod
    def _read_answer(server: Reader) -> Head | None:
        try:
            while (reply := server.read_head()) and reply.status < 200 and reply.status != 101:
                server.take_parsed()
        except SinkGone:
            raise
        except (OSError, Problem):
            return None
        return reply

    def _send(self, server: Stream, head: bytes) -> None:
        request = self.request
        if self.body is None and not request.chunked:
            self._invite_body()
            self.client.forward_body(request, server, head)
            self.body_is_read = True
            return
        deliver(server, head)
        for piece in self.read_body() if self.body is None else self.body:
            deliver(server, http.chunk(piece) if request.chunked else piece)
        if request.chunked:
            deliver(server, http.LAST_CHUNK)

    def _while_waiting(self, seconds: int) -> None:
        """A stream may be silent for as long as its client cares to wait."""
        must_finish = self.observer and self.observer.must_finish
        patience = _LONGEST_CALL_SECONDS if must_finish else _ABANDONED_SECONDS
        if seconds >= patience and not self._is_sending and self.client.stream.has_hung_up():
            raise SinkGone

    def _switch_protocols(self, server: Reader, response: Head, mask: Mask | None) -> None:
        if self.observer or not (self.request.wants_websocket and response.wants_websocket):
            raise Problem(502, "the server switched to a protocol that was not asked for")
        self.answered = True
        self.client.stream.send(self._response_head(response, _UPGRADE, mask))
        self._upstream.release()
        self.became_tunnel = True
        Tunnel(self.services.workers, self.client.stream, server.stream).start(
            mask.feed if mask else None
        )

    def _relay(self, server: Reader, response: Head, mask: Mask | None) -> None:
        client, observer = self.client.stream, self.observer
        bodiless = self.request.method == "HEAD" or response.status in (204, 304)
        self.keep_alive &= self.body_is_read
        if observer:
            observer.begin(response)
        if bodiless or (response.length is not None and not (mask or observer)):
            head = self._response_head(response, self._framing(response.length, False), mask)
            self.answered = True
            if bodiless:
                server.forget_message()
                client.send(head)
            else:
                server.forward_body(response, client, head)
            return
        pieces, length = server.read_body(response), response.length
        encoding = response.get(b"content-encoding").lower()
        # An archive that is labelled as an encoding must keep its bytes, or its checksum fails.
        is_archive = _ARCHIVE.search(response.get(b"content-type").lower())
        if (observer or (mask and not is_archive)) and encoding not in (b"", b"identity"):
            if encoding not in (b"gzip", b"deflate"):
                raise Problem(502, "the answer is compressed, so it cannot be checked for secrets")
            response.remove(b"content-encoding")
            pieces, length = _inflate(pieces), None
        self.censor = self.censor if 200 <= response.status < 300 else None
        length = None if self.censor else length
        chunked = length is None and self.request.version == "1.1"
        head = self._response_head(response, self._framing(length, chunked), mask)
        self.answered = True
        try:
            self._relay_pieces(head, pieces, chunked, mask)
        except (OSError, Problem):
            if length is None and not chunked:  # only a reset tells this client of a cut
                client.abort()
            raise

    def _relay_pieces(
        self, head: bytes, pieces: Iterator[bytes], chunked: bool, mask: Mask | None
    ) -> None:
        client, observer = self.client.stream, self.observer
        frame = http.chunk if chunked else bytes

        def pass_on(piece: bytes) -> None:
            if piece := self.censor(piece) if self.censor else piece:
                deliver(client, frame(mask.feed(piece) if mask else piece))

        try:
            deliver(client, head)
            for piece in pieces:
                if observer:
                    observer.feed(piece)
                pass_on(piece)
        except Exception:  # the client left, or the censor gave up
            if observer and observer.must_finish:
                with contextlib.suppress(OSError, Problem):  # the first failure is what counts
                    for piece in pieces:
                        observer.feed(piece)
                    observer.end()
            raise
        if observer:
            observer.end()
        pass_on(b"")
        if end := frame(mask.feed(b"") if mask else b"") + (http.LAST_CHUNK if chunked else b""):
            client.send(end)

    def _framing(self, length: int | None, chunked: bool) -> bytes:
        return http.framing(length, chunked) + (
            b"" if self.keep_alive else b"Connection: close\r\n"
        )

    @staticmethod
    def _response_head(response: Head, own_lines: bytes, mask: Mask | None) -> bytes:
        head = response.serialise(f"HTTP/1.1 {response.status} {response.reason}", own_lines)
        return mask.whole(head) if mask else head


def _site(scheme: str, to: Admission, given: str) -> str:
    """The client's own spelling if it is a plain one of the same place: it may have signed that."""
    usual_port = None if to.port == hosts.DEFAULT_PORTS[scheme] else to.port
    usual = hosts.authority(to.host, usual_port)
    if given == usual:
        return usual
    names = hosts.LOCALHOST if to.host in hosts.LOCALHOST else (to.host,)
    spellings = (hosts.authority(name, port) for name in names for port in (usual_port, to.port))
    return given if given in spellings else usual


def _inflate(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """For a server that compresses although we asked it not to."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        for piece in pieces:
            while plain := inflater.decompress(piece, CHUNK):
                yield plain
                piece = inflater.unconsumed_tail
    except zlib.error:
        raise Cut from None
    if not inflater.eof:
        raise Cut
