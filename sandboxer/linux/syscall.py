"""System calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os

# PyDLL holds the interpreter lock through a call, which clone(2) needs. None of these calls waits.
libc = ctypes.PyDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

MACHINES = ("x86_64", "aarch64")
_NUMBERS = {  # in the order of MACHINES
    "capset": (126, 91),
    "clone": (56, 220),
    "clone3": (435, 435),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "inotify_add_watch": (254, 27),
    "inotify_init1": (294, 26),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open_tree": (428, 428),
    "openat2": (437, 437),
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "seccomp": (317, 277),
    "sethostname": (170, 161),
    "setns": (308, 268),
    "signalfd4": (289, 74),
    "umount2": (166, 39),
    "unshare": (272, 97),
}
MACHINE = os.uname().machine
AT_FDCWD = -100


def syscall(name: str, *arguments: object, path: str = "") -> int:
    """Raises OSError, which names `path` or else the call."""
    # A bare int would be passed as 32 bits, leaving the rest of its register undefined.
    wide = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = libc.syscall(_NUMBERS[name][MACHINES.index(MACHINE)], *wide)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), path or name)
    return result
