"""mallopt(3) and malloc_trim(3). Only glibc has them, and only glibc needs them."""

from sandboxer.linux.syscall import libc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE = 1 << 19


def give_back_memory() -> None:
    """Left alone, glibc keeps in each thread's heap twice the largest block that it ever freed."""
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_TRIM_THRESHOLD, _LARGE)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE)
        libc.malloc_trim(0)
