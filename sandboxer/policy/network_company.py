"""Follows the host's own network settings: its proxy, and the authorities that it trusts."""

from __future__ import annotations

import os

from sandboxer import paths
from sandboxer.gateway.company import ROOTS_VARIABLES, parse_proxy, roots_inside
from sandboxer.messages import Refusal, explain
from sandboxer.plan import Mount, Variable
from sandboxer.routes import Company

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"


def plan_company(environ: dict[str, str]) -> tuple[Company, list[Mount], list[Variable]]:
    system = next(filter(os.path.isfile, _SYSTEM_BUNDLES), "")
    named = {environ[name]: name for name in ROOTS_VARIABLES if environ.get(name)}
    for folder in environ.get("SSL_CERT_DIR", "").split(":"):
        if folder and folder.rstrip("/") != os.path.dirname(system):
            named[folder] = "SSL_CERT_DIR"
    extra = b"".join(_certificates(path, name) for path, name in named.items() if path != system)
    no_proxy = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    company = Company(tuple(_proxies(environ)), no_proxy, system, extra)
    if extra:
        return company, *roots_inside(company, b"", "the host's CA bundle")
    # The system's bundle is there already, but some clients use it only when told to.
    return company, [], [Variable(name, system, "host") for name in ROOTS_VARIABLES if named]


def _proxies(environ: dict[str, str]) -> list[tuple[str, str]]:
    found = []
    for scheme in ("http", "https"):
        names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        if name := next(filter(environ.get, names), None):
            found.append((scheme, name))
    return found


def check_proxies(company: Company, environ: dict[str, str]) -> None:
    for _, name in company.proxies:
        try:
            parse_proxy(environ[name])
        except ValueError as error:
            raise Refusal(
                f"{name} cannot be used, as {error}; set it like http://proxy.example.org:3128"
            ) from None


def _certificates(path: str, variable: str) -> bytes:
    """Only the certificates: the same file may hold a private key."""
    try:
        files = [f"{path}/{name}" for name in os.listdir(path)] if os.path.isdir(path) else [path]
        text = b"".join(paths.read_bytes(file) for file in sorted(files) if os.path.isfile(file))
    except OSError as error:
        raise Refusal(f"{variable} names {explain(error)}; correct it or unset it") from None
    bodies = [block.partition(_END)[0] for block in text.replace(b"\r", b"").split(_BEGIN)[1:]]
    return b"".join(_BEGIN + body + _END + b"\n" for body in dict.fromkeys(bodies))
