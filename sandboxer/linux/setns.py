"""ioctl_ns(2): entering the network namespace that a socket lives in."""

from __future__ import annotations

import fcntl

from sandboxer.linux.namespaces import setns

_SIOCGSKNS = 0x894C
_NS_GET_USERNS = 0xB701


def enter_network_of(sock: int) -> None:
    """For a process with one thread, whose user made that namespace."""
    network = fcntl.ioctl(sock, _SIOCGSKNS)
    setns(fcntl.ioctl(network, _NS_GET_USERNS))
    setns(network)
