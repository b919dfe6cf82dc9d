"""seccomp(2): loading a filter that policy has already compiled."""

from __future__ import annotations

import ctypes
from _struct import pack

from sandboxer.linux.syscall import syscall

SECCOMP_SET_MODE_FILTER = 1
_INSTRUCTION_SIZE = 8


def load_filters(programs: tuple[bytes, ...]) -> None:
    """Binds this thread and all that it starts. Needs no_new_privs."""
    for program in programs:
        code = ctypes.create_string_buffer(program, len(program))
        sock_fprog = pack("HP", len(program) // _INSTRUCTION_SIZE, ctypes.addressof(code))
        syscall("seccomp", SECCOMP_SET_MODE_FILTER, 0, sock_fprog)
