"""A mask of what denoising did to each pixel."""

from collections.abc import Sequence

import numpy as np

from burstsr_cli.engine.depth.survey import LEAST_JUMP, fit_power_law, sample
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.depth import flaw, readings

UNCHANGED, SMOOTHED, REPLACED, FILLED = 0, 85, 170, 255  # evenly spread, so that any viewer shows them
BEYOND_NOISE = 6  # times the usual move at that distance


def depth_changes(
    before: np.ndarray, after: np.ndarray, *, invalid: float | Sequence[float] = ()
) -> np.ndarray:
    """(H, W) uint8, of a depth map and what `denoise` made of it with the same `invalid`.

    0 is a pixel as it was, 85 a smoothed reading, 170 one that was replaced since it lay on no surface or the
    wrong one, and 255 a filled hole.
    """
    before, after = np.asarray(before), np.asarray(after)
    if cause := flaw(before) or flaw(after):
        raise UsageError(cause)
    old, new = readings(before, invalid), readings(after, invalid)
    if old.shape != new.shape:
        raise UsageError(f"the two maps must have one shape, not {old.shape} and {new.shape}")
    mask = np.full(old.shape, UNCHANGED, np.uint8)
    mask[(old == 0) & (new > 0)] = FILLED
    both = (old > 0) & (new > 0)
    if both.any():
        distance = float(np.median(sample(new[both])))
        first, second = (distance / depth[both].astype(float) for depth in (old, new))
        moves = np.abs(second - first)
        level, power = fit_power_law(sample(moves), sample(second))
        jumped = moves > np.maximum(BEYOND_NOISE * level * second**power, LEAST_JUMP * second)
        mask[both] = np.select([jumped, moves > 0], [REPLACED, SMOOTHED], UNCHANGED)
    return mask
