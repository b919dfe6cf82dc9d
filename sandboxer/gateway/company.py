"""The host's proxy and CA bundle, as both policy and the gateway read them."""

from __future__ import annotations

from sandboxer import hosts
from sandboxer.value import Value

ROOTS_VARIABLES = (
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
)
_BEGIN, _END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----\n"


class Proxy(Value):
    url: hosts.Url
    login: str  # user:password, percent-encoded

    @property
    def token(self) -> bytes:
        """The login as HTTP Basic spells it."""
        from binascii import b2a_base64
        from urllib.parse import unquote_to_bytes

        pair = unquote_to_bytes(self.login if ":" in self.login else f"{self.login}:")
        return b2a_base64(pair, newline=False) if self.login else b""


def parse_proxy(text: str) -> Proxy:
    scheme, _, rest = text.strip().rpartition("://")
    login, _, place = rest.rpartition("@")
    return Proxy(hosts.Url.parse(f"{scheme or 'http'}://{place}"), login)


def bypasses_proxy(no_proxy: str, host: str, port: int) -> bool:
    """NO_PROXY as curl reads it: a name stands for all beneath it too, and ranges are allowed."""
    entries = no_proxy.replace(",", " ").split()
    return host in hosts.LOCALHOST or any(_lists(entry, host, port) for entry in entries)


def _lists(entry: str, host: str, port: int) -> bool:
    import ipaddress

    try:
        if entry == "*":
            return True
        if "/" in entry or (entry.count(":") > 1 and "[" not in entry):
            return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
        name, only_port = hosts.split_authority(entry.lstrip("*."))
    except ValueError:
        return False
    return only_port in (None, port) and f".{host}".endswith(f".{name}")


def certificates_in(pem: bytes) -> bytes:
    """Only the certificates, each once: the same file may hold a private key."""
    blocks = pem.replace(b"\r", b"").split(_BEGIN)[1:]
    bodies = dict.fromkeys(block.partition(b"-----")[0] for block in blocks)
    return b"".join(_BEGIN + body + _END for body in bodies)
