"""Reusing freed memory. By itself, glibc returns each large block to the system, which must clear it again.

That is up to a tenth of a merge's time. Other C libraries are left as they are.
"""

import ctypes
import platform

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = 1, -1, -3, -8  # from malloc.h
SETTINGS = {
    M_ARENA_MAX: 1,  # the arenas of other threads are unmapped as soon as they are empty
    M_TRIM_THRESHOLD: 1 << 30,
    M_MMAP_THRESHOLD: 32 << 20,  # a tile's arrays are kept; whole frames' would leave gaps, and go back
    M_MXFAST: 0,  # or small free blocks keep large ones from joining
}


def keep_freed_memory() -> None:
    """For the whole process, so it is the command's to call, and not the library's."""
    if GLIBC:
        for setting, value in SETTINGS.items():
            GLIBC.mallopt(setting, value)


def return_freed_memory() -> None:
    if GLIBC:
        GLIBC.malloc_trim(0)
