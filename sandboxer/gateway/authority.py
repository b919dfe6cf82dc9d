"""Gives a run a CA of its own.

Loading the library that makes one takes longer than the rest of a launch, so CAs are made in
batches. They wait in the cache, which no sandbox can read. A run takes one off the disk before it
uses it: no two runs share a CA, and the key of one that anything trusts is in memory only.
"""

from __future__ import annotations

import os
import time

from sandboxer import paths
from sandboxer.messages import Refusal

_BATCH = 64
_SHELF_SECONDS = 30 * 86400


def take_authority(stock: str) -> bytes:
    """Its key and certificate, as PEM. `stock` is a folder, or empty if there is no safe one."""
    return (stock and _take_from(stock)) or _make_in_child(stock)


def _take_from(stock: str) -> bytes:
    for name in os.listdir(stock) if os.access(stock, os.R_OK) else ():
        path = f"{stock}/{name}"
        try:
            age, authority = time.time() - os.stat(path).st_mtime, paths.read_bytes(path)
            if name.endswith(".pem"):
                os.unlink(path)  # which succeeds for one launch only
                if 0 <= age < _SHELF_SECONDS and authority.endswith(b"END CERTIFICATE-----\n"):
                    return authority
        except OSError:
            continue
    return b""


def _make_in_child(stock: str) -> bytes:
    """So that the launcher does not carry the library for the rest of the run."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            from sandboxer.gateway.certificates import create_authority

            os.write(writer, b"".join(create_authority()))
            for _ in range(_BATCH if stock else 0):
                path = f"{stock}/{os.urandom(8).hex()}.pem"
                paths.write_atomically(path, b"".join(create_authority()))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        authority = pipe.read()
    os.waitpid(pid, 0)
    if not authority:
        raise Refusal("the run's CA could not be made; reinstall the cryptography package")
    return authority
