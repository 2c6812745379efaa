"""Whether a frame's outlines are ragged by its camera's doing, so that straightening them pays.

Straightening a true outline puts pixels on the wrong surface, and a single one can outweigh all the noise
that was removed. So the decision is made once for a frame, and only on clear evidence.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from burstsr_cli.engine.depth.survey import Survey

REACH = 3  # pixels around an edge's pixel that are looked at
SAMPLES = 8000  # of the edges' pixels
# Nine in ten generated scenes whose true outlines fray by 0.15 px stay below this share of bumps, and most
# with half a pixel of jitter pass it, also where that is smooth or blends the two surfaces.
RAGGED = 0.04
NARROW = 1 / 3  # what a bump of one pixel counts for, since frayed outlines have those too
DOUBT = 30  # pixels of straight outline that are assumed, so that a few bumps in an empty frame prove nothing


def raggedness(frame: Survey) -> float:
    """Of the outlines that run along a row or a column, the share that sticks out as a bump."""
    places = np.argwhere(frame.edges)
    rows, columns = places[:: len(places) // SAMPLES | 1].T
    patches = sliding_window_view(np.pad(frame.inverse, REACH + 1), (2 * REACH + 3,) * 2)[rows, columns]
    patches = np.ascontiguousarray(patches.transpose(1, 2, 0))
    mid = REACH + 1
    nearest = patches[mid - 1 : mid + 2, mid - 1 : mid + 2]
    jump = nearest.max((0, 1)) - np.where(nearest > 0, nearest, np.inf).min((0, 1))
    gaps = np.where(patches > 0, np.abs(patches - patches[mid, mid]), np.nan)

    length, bumps = DOUBT, 0.0
    for turns in range(4):  # each time, for outlines with the pixel's own surface below
        own, other = np.rot90(gaps < jump / 3, turns), np.rot90(gaps > 0.6 * jump, turns)
        below, above = own[mid + 2 : -1, 1:-1].all((0, 1)), other[1 : mid - 1, 1:-1].all((0, 1))
        on_outline = below & above & other[mid - 1, mid]
        sticks_out = on_outline & other[mid, :mid].any(0) & other[mid, mid + 1 :].any(0)
        wide, narrow = (sticks_out & side[mid, mid - 1] & side[mid, mid + 1] for side in (own, other))
        length += int(on_outline.sum())
        bumps += np.count_nonzero(wide) + NARROW * np.count_nonzero(narrow)
    return bumps / length


def is_ragged(frame: Survey) -> bool:
    return raggedness(frame) > RAGGED
