"""Reusing freed memory. By itself, glibc returns each large block to the system, which must clear it again.

That is a sixth of a merge's time. Other C libraries are left as they are.
"""

import ctypes
import platform

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from malloc.h
KEPT_BYTES = 1 << 30  # at the heap's end


def keep_freed_memory() -> None:
    """For the whole process, so it is the command's to call, and not the library's."""
    if GLIBC:
        for setting, value in (M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, KEPT_BYTES):
            GLIBC.mallopt(setting, value)


def return_freed_memory() -> None:
    if GLIBC:
        GLIBC.malloc_trim(0)
