"""A registry may serve its files from another host. One sample page of it tells which."""

import base64
import html
import re
import socket
import ssl
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.parse import urljoin, urlsplit

from sandboxer.registries.survey import Survey

_PATIENCE = 5  # seconds
_MOST_BYTES = 2**20
# The first file that a Python index, an npm version or a Cargo configuration points to.
_FILE = re.compile(r"""href=["']([^"']+)|"(?:tarball|dl)"\s*:\s*"([^"]+)""")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """They would take the login along to another host."""

    def redirect_request(self, *_: object) -> None:
        return None


class _Dialer(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """Reaches a registry as the gateway will: by the profile's addresses and the user's CAs."""

    def __init__(self, found: Survey) -> None:
        context = ssl.create_default_context()
        for bundle in found.authorities:
            context.load_verify_locations(bundle)
        urllib.request.HTTPSHandler.__init__(self, context=context)
        self._addresses = found.addresses

    def do_open(self, http_class: Any, req: Any, **options: Any) -> Any:
        def dial(place: tuple[str, int], *rest: Any) -> socket.socket:
            host, port = place
            return socket.create_connection((self._addresses.get(host, host), port), *rest)

        def connection(*arguments: Any, **named: Any) -> Any:
            made = http_class(*arguments, **named)
            made._create_connection = dial
            return made

        return super().do_open(connection, req, **options)


def download_origin(found: Survey, sample: str) -> str:
    """Where this registry's files come from. OSError if it cannot be reached."""
    try:
        file = _first_link(found, sample)
        if file == sample and sample.endswith("/"):  # a private index, without the sample project
            file = _first_link(found, _first_link(found, urljoin(sample, ".."), own_origin=True))
        if _origin(file) == _origin(sample) and file != sample:
            file = _request(found, file, "HEAD")[0]  # a mirror may send us on to its storage
    except (HTTPException, ValueError) as error:
        raise OSError(str(error)) from None
    return _origin(file)


def _first_link(found: Survey, url: str, own_origin: bool = False) -> str:
    """Or, if the page has none, where the page is. No other host is ever asked for anything."""
    moved, page = _request(found, url, "GET")
    if moved != url and _origin(moved) == _origin(url):
        moved, page = _request(found, moved, "GET")
    link = _FILE.search(page.replace("\\/", "/"))
    target = urljoin(moved, html.unescape(link[1] or link[2]).partition("{")[0]) if link else moved
    return url if own_origin and _origin(target) != _origin(url) else target


def _request(found: Survey, url: str, method: str) -> tuple[str, str]:
    """Where the page is, which differs from `url` after a redirect, and its start."""
    opener = urllib.request.build_opener(_NoRedirects, _Dialer(found))
    request = urllib.request.Request(url, method=method, headers={"User-Agent": "sandboxer"})
    for registry, login in found.logins.items():
        if _origin(registry) == _origin(url):
            basic = "Basic " + base64.b64encode(f"{login.user}:{login.secret}".encode()).decode()
            value = basic if login.user else login.template.replace("{}", login.secret)
            request.add_header("Authorization", value)
    try:
        with opener.open(request, timeout=_PATIENCE) as response:
            return url, response.read(_MOST_BYTES).decode(errors="replace")
    except urllib.error.HTTPError as answer:
        return urljoin(url, answer.headers.get("Location", "")), ""


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
