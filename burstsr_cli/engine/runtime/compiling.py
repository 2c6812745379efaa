"""Loops that Numba compiles for this processor, on their first call.

The result is kept until the loop's own file or `vectors` changes, so a loop uses no other module of ours.
Its callers bring all memory, since allocating would double the time to compile. No index is checked.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

Loop = Callable[..., Any]

VECTORS_STAMP = zlib.crc32(Path(__file__).with_name("vectors.py").read_bytes())
OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},  # NaN keeps its meaning, so indices stay in bounds
}

# For the parts of a loop, which Python never calls.
inlined: Callable[[Loop], Loop] = numba.njit(forceinline=True, **OPTIONS)
called: Callable[[Loop], Loop] = numba.njit(**OPTIONS)


def compiled(loop: Loop) -> Loop:
    """It releases the interpreter. The cache is beside its file, or the user's if that is read-only."""
    loop.__qualname__ += f"_{VECTORS_STAMP:08x}"  # which names the cached file
    try:
        return numba.njit(loop, nogil=True, cache=True, **OPTIONS)
    except RuntimeError:  # neither can be written
        return numba.njit(loop, nogil=True, **OPTIONS)
