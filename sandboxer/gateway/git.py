"""Serves git's HTTP protocol for the one granted repository, with the forge's token added."""

import itertools
import re
from urllib.parse import unquote

from sandboxer.gateway import pushes
from sandboxer.gateway.decide import Admission
from sandboxer.gateway.exchange import Exchange
from sandboxer.gateway.problems import Denied, Problem
from sandboxer.routes import Repository

_PUSH = "POST /git-receive-pack"
_FETCHING = ("GET /info/refs?service=git-upload-pack", "POST /git-upload-pack")
_PUSHING = ("GET /info/refs?service=git-receive-pack", _PUSH)
_ANY_PUSH = re.compile(r"[/=]git-receive-pack(?![\w.-])", re.IGNORECASE)


def serve_git(
    exchange: Exchange, repository: Repository, scheme: str, to: Admission, target: str
) -> bool:
    """Returns whether it was such a request. Any other gets no token, and needs a grant."""
    request, url = exchange.request, repository.url
    action = _action(repository, request.method, target) if scheme == url.scheme else None
    what = f"{request.method} {url.authority}{target.partition('?')[0]}"
    if action not in (*_FETCHING, *_PUSHING):
        if not any(grant.grants(to.host, to.port) for grant in exchange.services.network.allow):
            raise Denied("git", what, f"this host is open only to git, and only for {url.path[1:]}")
        # Another credential for this host must not carry a push that nobody has read.
        if _ANY_PUSH.search(unquote(target)):
            raise Denied("git", what, f"only {url.path[1:]} may be pushed to")
        return False
    if action in _PUSHING and not repository.push:
        raise Denied("git", f"push to {url.authority}{url.path}", "[git] push lists no branches")
    if action == _PUSH:
        _check_push(exchange, repository)
    exchange.credentials = (repository.credential,) if repository.credential else ()
    exchange.forward(scheme, to, target)
    return True


def _action(repository: Repository, method: str, target: str) -> str | None:
    """Only exact spellings count, so there is no path for a server to read in another way."""
    stem = repository.url.path.removesuffix(".git")
    for prefix in (f"{stem}.git", stem):
        if target.startswith(f"{prefix}/"):
            return f"{method} {target.removeprefix(prefix)}"
    return None


def _check_push(exchange: Exchange, repository: Repository) -> None:
    if exchange.request.get(b"content-encoding"):
        raise Problem(415, "a compressed push cannot be checked")
    body = exchange.read_body()
    push = pushes.read_push(body)
    objections = {
        update.ref: reason
        for update in push.updates
        if (reason := pushes.objection(push, update, repository.push))
    }
    if not objections:
        exchange.body = itertools.chain([push.consumed], body)
        return
    for ref, reason in objections.items():
        exchange.services.record(Denied("git", f"push {ref}", reason))
    for _ in body:  # git reads no answer before it has sent its whole pack
        pass
    report = Problem(200, "")
    report.headers = b"Content-Type: application/x-git-receive-pack-result\r\n"
    report.body = pushes.rejection(push, objections)
    raise report
