"""setns(2) and ioctl_ns(2): entering the network namespace that a socket lives in."""

from __future__ import annotations

import ctypes
import fcntl
import os

from sandboxer.linux.syscall import libc

_SIOCGSKNS = 0x894C
_NS_GET_USERNS = 0xB701


def enter_network_of(sock: int) -> None:
    """For a process with one thread, whose user made that namespace."""
    network = fcntl.ioctl(sock, _SIOCGSKNS)
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if libc.setns(namespace, 0):
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), "setns")
