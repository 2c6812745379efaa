"""Loops that Numba compiles for this processor, on their first call.

The result is kept until the loop's own file changes, so a loop uses nothing from another module of ours.
Its callers bring all memory, since allocating would double the time to compile. No index is checked.
"""

from collections.abc import Callable
from typing import Any

import numba

Loop = Callable[..., Any]

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},  # NaN keeps its meaning, so indices stay in bounds
}

# For the parts of a loop, which Python never calls.
inlined: Callable[[Loop], Loop] = numba.njit(forceinline=True, **OPTIONS)
called: Callable[[Loop], Loop] = numba.njit(**OPTIONS)


def compiled(loop: Loop) -> Loop:
    """It releases the interpreter. The cache is beside its file, or the user's if that is read-only."""
    try:
        return numba.njit(loop, nogil=True, cache=True, **OPTIONS)
    except RuntimeError:  # neither can be written
        return numba.njit(loop, nogil=True, **OPTIONS)
