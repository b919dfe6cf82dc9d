"""A registry may serve its files from another host. One sample page of it tells which."""

import base64
import html
import re
import ssl
import urllib.error
import urllib.request
from http.client import HTTPException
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


def trail(found: Survey, sample: str) -> list[str]:
    """The origins that a download from this registry passes. OSError if it cannot be reached."""
    try:
        url, page = _request(found, sample, "GET")
        if url != sample and _origin(url) == _origin(sample):
            url, page = _request(found, url, "GET")
        passed = [sample, url]
        if file := _FILE.search(page.replace("\\/", "/")):
            url = urljoin(url, html.unescape(file[1] or file[2]).partition("{")[0])
            passed.append(url)
            if _origin(url) == _origin(sample):  # a mirror may send us on to its storage
                passed.append(_request(found, url, "HEAD")[0])
    except (HTTPException, ValueError) as error:
        raise OSError(str(error)) from None
    return list(dict.fromkeys(map(_origin, passed)))


def _request(found: Survey, url: str, method: str) -> tuple[str, str]:
    """Where the page is, which differs from `url` after a redirect, and its start."""
    context = ssl.create_default_context()
    for bundle in found.authorities:
        context.load_verify_locations(bundle)
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=context))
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
