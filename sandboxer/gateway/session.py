"""One connection from inside, from its first byte to its end."""

import contextlib
import functools
import re
import time
from http import HTTPStatus

from sandboxer import hosts, routes
from sandboxer.gateway import decide, hello
from sandboxer.gateway.decide import Admission
from sandboxer.gateway.exchange import Exchange
from sandboxer.gateway.http import Head, Reader, framing
from sandboxer.gateway.problems import Denied, Problem
from sandboxer.gateway.services import Services
from sandboxer.gateway.streams import Stream, ready
from sandboxer.gateway.tunnel import Tunnel
from sandboxer.gateway.upstream import Upstream

_STALL_SECONDS = 300  # in the middle of a request; between requests there is no limit
_LINGER_SECONDS = 2
_SOON = 1  # milliseconds to wait on this thread, which is cheaper than being woken on another
_REQUEST_LINE = re.compile(rb"[\r\n]*[A-Za-z-]+ +\S+ +HTTP/1\.")
_ABSOLUTE_URL = re.compile(r"(https?)://([^/?]*)(.*)", re.IGNORECASE | re.DOTALL)
# Servers and frameworks that obey these would act on another request than the one we checked.
_OVERRIDES = (
    b"x-http-method-override x-http-method x-method-override x-original-url x-rewrite-url "
    b"x-forwarded-host x-host forwarded"
).split()


class Session:
    """It starts as a client of the proxy. CONNECT or capture binds it to one host."""

    def __init__(self, services: Services, client: Stream) -> None:
        self._services = services
        self._client = Reader(client, requests=True)
        self._upstream = Upstream(services.dialer)
        self._bound: Admission | None = None
        self._scheme = "http"
        client.on_silence = _limit_stall

    def serve_requests(self, is_readable: bool = False) -> None:
        while is_readable or self._client.has_pending() or self._client.stream.is_readable(_SOON):
            if not self._serve_request():
                return
            is_readable = False
        resume = functools.partial(self.serve_requests, is_readable=True)
        self._services.workers.when_readable(resume, self._client.stream.fd)

    def capture(self, host: str, port: int) -> None:
        """The client believes that it is connected to the host itself."""
        try:
            self._bind(host, port, b"")
        except (Problem, OSError) as problem:
            if isinstance(problem, Denied):
                self._services.record(problem)
            self._client.stream.abort()
            self._close()

    def _serve_request(self) -> bool:
        """Whether the connection is still ours, and good for another request."""
        exchange = None
        try:
            if request := self._client.read_head():
                if request.method == "CONNECT" and not self._bound:
                    self._connect(request)
                    return False
                exchange = Exchange(self._services, self._client, self._upstream, request)
                self._route(exchange)
                if exchange.keep_alive or exchange.became_tunnel:
                    return not exchange.became_tunnel
                self._finish(linger=not exchange.body_is_read)
        except Problem as problem:
            if isinstance(problem, Denied):
                self._services.record(problem)
            if not (exchange and exchange.answered):
                self._answer(
                    problem, head_only=bool(exchange and exchange.request.method == "HEAD")
                )
        except OSError:
            pass
        except Exception:
            self._close()
            raise
        self._close()
        return False

    def _route(self, exchange: Exchange) -> None:
        request = exchange.request
        scheme, host, port, target = self._destination(request)
        if not self._bound and port == routes.GATEWAY_PORT and host in hosts.LOCALHOST:
            if target == routes.HOOK_PATH:
                from sandboxer.gateway.guarding.hooks import answer_hook

                return answer_hook(exchange)
            from sandboxer.gateway.model import call_model

            return call_model(exchange, target)
        to = self._bound or self._services.admit(host, port)
        if to.inspected and self._inspect(exchange, scheme, to, target):
            return None
        return exchange.forward(scheme, to, target)

    def _destination(self, request: Head) -> tuple[str, str, int, str]:
        """The scheme, host, port and target. All that the request says of its host must agree."""
        scheme, target, claims = self._scheme, request.target, []
        if not (target.isascii() and target.isprintable()):
            raise Problem(400, "the URL holds a character that needs escaping")
        if not target.startswith("/"):
            if not (url := _ABSOLUTE_URL.fullmatch(target)):
                raise Problem(400, "the request's target is neither a path nor an http URL")
            target = url[3] if url[3].startswith("/") else f"/{url[3]}"
            scheme = scheme if self._bound else url[1].lower()
            claims.append(_authority(url[2]))
        elif not self._bound:
            return scheme, "localhost", routes.GATEWAY_PORT, target
        if b"host" in request.fields:
            claims.append(_authority(request.fields[b"host"].decode("latin-1")))
        host, port = self._bound[:2] if self._bound else claims[0]
        port = port or hosts.DEFAULT_PORTS[scheme]
        for claimed, _ in claims:
            decide.check_name(host, port, "Host header", claimed)
        return scheme, host, port, target

    def _inspect(self, exchange: Exchange, scheme: str, to: Admission, target: str) -> bool:
        """Apply rules and choose credentials. Returns whether the request has been answered."""
        network, request = self._services.network, exchange.request
        path = target.partition("?")[0]
        request.remove(*_OVERRIDES)
        if network.repository and network.repository.url.is_at(to.host, to.port):
            from sandboxer.gateway.git import serve_git

            if serve_git(exchange, network.repository, scheme, to, target):
                return True
        decide.check_rules(network, to.host, to.port, request.method, path)
        exchange.credentials = decide.credentials_for(network, scheme, to, request.method, path)
        return False

    def _connect(self, request: Head) -> None:
        host, port = _authority(request.target)
        if not port or request.length or request.chunked:
            raise Problem(400, "CONNECT takes a host and a port, and no body")
        self._client.forget_message()
        self._bind(host, port, b"HTTP/1.1 200 Connection established\r\n\r\n")

    def _bind(self, host: str, port: int, greeting: bytes) -> None:
        client = self._client.stream
        if port == routes.GATEWAY_PORT and host in hosts.LOCALHOST:  # NO_PROXY was ignored
            client.send(greeting)
            return self.serve_requests()
        self._bound = to = self._services.admit(host, port)
        # An inspected host is not even dialled until a request for it has passed. Nor is port 80
        # behind a proxy, since most proxies take requests for it and refuse tunnels.
        dialer = self._services.dialer
        by_request = to.inspected or (port == 80 and dialer.proxy_for("http", to))
        server = None if by_request else dialer.tunnel(to)
        if greeting:
            with contextlib.suppress(OSError):
                client.send(greeting)
        streams = [client, server] if server else [client]
        fds = [stream.fd for stream in streams]
        if any(stream.has_pending() for stream in streams) or ready(fds, _SOON):
            return self._sort_protocol(to, server)
        listen = functools.partial(self._sort_protocol, to, server)
        return self._services.workers.when_readable(listen, *fds)

    def _sort_protocol(self, to: Admission, server: Stream | None) -> None:
        """Someone has spoken. TLS and HTTP name a host, which must be the one that was allowed."""
        client = self._client.stream
        try:
            # In neither of them does the server speak first.
            first = client.receive() if not server or client.is_readable() else b""
            client.unread = first + client.unread
            is_tls = hello.is_tls(first) and bool(server or to.inspected)
            if is_tls:
                self._check_hello(to)
            if server and (is_tls or not _is_http(first, to.port)):
                return Tunnel(self._services.workers, client, server).start()
            if is_tls:
                opened = self._services.dialer.tls.accept(client, to.host)
                opened.on_silence = _limit_stall
                self._client, self._scheme = Reader(opened, requests=True), "https"
        except (OSError, Problem):
            if server:
                server.close()
            return self._close()
        if server:
            self._upstream.adopt("http", to, server)
        return self.serve_requests()

    def _check_hello(self, to: Admission) -> None:
        client, received = self._client.stream, b""
        try:
            try:
                while (message := hello.client_hello(received)) is None:
                    if not (data := client.receive()):
                        raise ConnectionResetError
                    received += data
                for name in hello.server_names(message):
                    decide.check_name(to.host, to.port, "TLS server name", _authority(name)[0])
            except ValueError as error:
                raise Denied("network", hosts.authority(to.host, to.port), str(error)) from None
        except Denied as denied:
            self._services.record(denied)
            client.send(hello.ACCESS_DENIED)
            raise
        client.unread = received + client.unread

    def _answer(self, problem: Problem, head_only: bool) -> None:
        body, phrase = problem.body, problem.phrase or HTTPStatus(problem.status).phrase
        lines = problem.headers + framing(len(body), False) + b"Connection: close\r\n"
        head = b"HTTP/1.1 %d %s\r\n%s\r\n" % (problem.status, phrase.encode(), lines)
        with contextlib.suppress(OSError):
            self._client.stream.send(head if head_only else head + body)
            self._finish(linger=True)

    def _finish(self, linger: bool) -> None:
        """Closing with input unread would reset the connection, and the answer could be lost."""
        client, deadline = self._client.stream, time.monotonic() + _LINGER_SECONDS
        client.finish()
        with contextlib.suppress(OSError):
            while linger and time.monotonic() < deadline and client.socket.recv(1 << 16):
                pass

    def _close(self) -> None:
        self._upstream.close()
        self._client.close()


def _is_http(first: bytes, port: int) -> bool:
    """On the web's own ports anything is held to be, so that a split line cannot slip by. Forges
    serve SSH on 443, where no server would take its greeting for a method.
    """
    if port in hosts.WEB_PORTS:
        return bool(first) and not (port == 443 and first.startswith(b"SSH-"))
    return bool(_REQUEST_LINE.match(first))


@functools.lru_cache(maxsize=256)
def _authority(text: str) -> tuple[str, int | None]:
    try:
        if not text.isascii():
            raise ValueError("an international name must be sent in its xn-- form")
        return hosts.split_authority(text)
    except ValueError as error:
        raise Problem(400, str(error)) from None


def _limit_stall(seconds: int) -> None:
    if seconds >= _STALL_SECONDS:
        raise Problem(408, f"the request stalled for {_STALL_SECONDS} seconds")
