"""Host names, patterns and URLs. Each is parsed here once; what is matched is what is dialled."""

from __future__ import annotations

from _socket import AF_INET, AF_INET6, inet_ntop, inet_pton

from sandboxer.value import Value

DEFAULT_PORTS = {"http": 80, "https": 443}
WEB_PORTS = (80, 443)
LOCALHOST = ("localhost", "127.0.0.1", "::1")  # a grant for one is a grant for all three
_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_.")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


def canonical_host(text: str) -> str:
    """A name in lower-case ASCII with no final dot, or an address in its shortest form."""
    if ":" in text:
        return _canonical_address(AF_INET6, text)
    name = (text.lower() if text.isascii() else _to_ascii(text)).removesuffix(".")
    labels = name.split(".")
    # Resolvers read 0x7f.1 and 2130706433 as addresses, so these must not pass for names.
    if labels[-1].isdigit() or labels[-1].startswith("0x"):
        return _canonical_address(AF_INET, name)
    well_formed = all(0 < len(label) < 64 and label[0] != "-" for label in labels)
    if not well_formed or len(name) > 253 or not _NAME_CHARACTERS.issuperset(name):
        raise ValueError(f"{text!r} is not a host name")
    return name


def is_address(host: str) -> bool:
    """Whether a canonical host is an IP address."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def same_host(one: str, other: str) -> bool:
    return one == other or (one in LOCALHOST and other in LOCALHOST)


def parse_port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise ValueError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def split_authority(text: str) -> tuple[str, int | None]:
    """The canonical host and the port, if any, of `host`, `host:port` or `[address]:port`."""
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        host, colon = text, ""
    bracketed = host.startswith("[") and host.endswith("]")
    if bracketed != (":" in host):
        raise ValueError(f"{text!r} is not a host and port (an IPv6 address goes in brackets)")
    return canonical_host(host[1:-1] if bracketed else host), parse_port(port) if colon else None


def authority(host: str, port: int | None = None) -> str:
    written = f"[{host}]" if ":" in host else host
    return f"{written}:{port}" if port else written


class Pattern(Value):
    """`example.org`, or `*.example.org` for every name beneath it but not itself."""

    host: str
    port: int | None = None
    layer: str = ""

    @classmethod
    def parse(cls, text: str, layer: str = "") -> Pattern:
        rest = text.removeprefix("*.")
        try:
            host, port = split_authority(rest)
            if rest != text and is_address(host):
                raise ValueError("an address has no names beneath it")
        except ValueError as error:
            cause = f"{text!r} is a URL or a range, not a host" if "/" in text else error
            raise ValueError(
                f"{cause}; write one like example.org, *.example.org or localhost:5432"
            ) from None
        return cls(host if rest == text else f"*.{host}", port, layer)

    @property
    def is_wildcard(self) -> bool:
        return self.host[0] == "*"

    @property
    def granted_ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else WEB_PORTS

    def names(self, host: str) -> bool:
        return host.endswith(self.host[1:]) if self.is_wildcard else same_host(self.host, host)

    def grants(self, host: str, port: int) -> bool:
        """Read as a grant: with no port given, only those of the web."""
        return port in self.granted_ports and self.names(host)

    def covers(self, host: str, port: int) -> bool:
        """Read as a restriction: with no port given, all of them."""
        return self.port in (None, port) and self.names(host)

    def __str__(self) -> str:
        return authority(self.host, self.port)


class Url(Value):
    scheme: str
    host: str
    port: int
    path: str = ""  # with no final slash

    @classmethod
    def parse(cls, text: str) -> Url:
        """The error never repeats `text`, which may hold a password."""
        scheme, _, rest = text.strip().partition("://")
        place, slash, path = rest.partition("/")
        scheme = scheme.lower()
        if scheme not in DEFAULT_PORTS:
            raise ValueError("the URL does not start with http:// or https://")
        if "@" in place or set(rest) & set("?# ") or not (path.isascii() and path.isprintable()):
            raise ValueError("the URL holds a login, a query or a character that needs escaping")
        try:
            host, port = split_authority(place)
        except ValueError:
            raise ValueError("the URL has no valid host and port") from None
        return cls(scheme, host, port or DEFAULT_PORTS[scheme], (slash + path).rstrip("/"))

    @property
    def authority(self) -> str:
        """As in a Host header."""
        return authority(self.host, None if self.port == DEFAULT_PORTS[self.scheme] else self.port)

    def is_at(self, host: str, port: int) -> bool:
        return self.port == port and same_host(self.host, host)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


def _canonical_address(family: int, text: str) -> str:
    try:
        packed = inet_pton(family, text)
    except (OSError, ValueError):
        raise ValueError(f"{text!r} is not an IP address in its usual form") from None
    if packed.startswith(_IPV4_IN_IPV6):
        return inet_ntop(AF_INET, packed[12:])
    return inet_ntop(family, packed)


def _to_ascii(name: str) -> str:
    import idna

    try:
        return idna.encode(name, uts46=True).decode()
    except UnicodeError:
        raise ValueError(f"{name!r} is not a host name") from None
