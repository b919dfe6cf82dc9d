"""The network part of a Plan."""

from __future__ import annotations

from sandboxer.value import Value


class Listener(Value):
    """A socket that the engine makes inside the sandbox and hands to the gateway."""

    address: str
    port: int


class Network(Value):
    netlink: bytes  # the messages that set up loopback
    listeners: tuple[Listener, ...] = ()
