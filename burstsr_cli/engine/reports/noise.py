"""A set's bursts grouped by their noise level."""

import bisect
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

MAX_FIXED_LEVELS = 6
# Thirds of the challenge's range of shot noise, in its logarithm. They are fixed, so that sets compare.
EDGES = (0.0005, 0.0025)
BANDS = (f"below {EDGES[0]}", f"{EDGES[0]} to {EDGES[1]}", f"above {EDGES[1]}")


class Noise(NamedTuple):
    """The variance is `shot * value + read`."""

    shot: float
    read: float


def noise_bands(noise: Mapping[str, Noise]) -> dict[str, list[str]]:
    """The names in each band of shot noise, from the quietest. A few levels that recur are a band each."""
    levels = {f"{level.shot:.3g}" for level in noise.values()}
    fixed = len(levels) <= MAX_FIXED_LEVELS and 2 * len(levels) <= len(noise)
    bands = defaultdict(list)
    for name, (shot, _) in sorted(noise.items(), key=lambda item: item[1]):
        bands[f"{shot:.3g}" if fixed else BANDS[bisect.bisect(EDGES, shot)]].append(name)
    return dict(bands)
