"""Which frame the merge starts from."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.burst.motion.filters import halve, slopes, smooth
from burstsr_cli.engine.burst.motion.tracking import MAX_GAIN
from burstsr_cli.engine.errors import UsageError

UNIT_NOISE_VARIANCE = 1.97  # what `noise_variance`'s medians come to on noise of unit variance
NOISE_IN_GRADIENT = 0.02  # and what that adds to the fine gradient energy
BRACKET = 1.2  # a frame with this much more light than the shortest is a longer exposure
CLIPS_ALIKE, CLIPS_LITTLE = 1.5, 0.01  # equal exposures differ this much in what they clip: times, and plus
MISFIRE = 0.5  # of the usual brightness of its like, as when a flash did not fire


@dataclass(frozen=True)
class Appraisal:
    sharpness: float
    brightness: float
    clipped: float  # the share of samples


def noise_variance(mosaic: np.ndarray) -> float:
    """Its mean over the frame, from one plane's diagonal differences. Local medians pass over the edges."""
    height, width = mosaic.shape[0] // 8 * 8, mosaic.shape[1] // 4 * 4
    a, b, c, d = (mosaic[y:height:8, 1 + x : width : 4] for y in (0, 2) for x in (0, 2))
    return float(np.mean(cv2.medianBlur(np.abs(a - b - c + d), 5) ** 2)) / UNIT_NOISE_VARIANCE


def appraise(frame: Frame) -> Appraisal:
    """Sharpness is fine gradient energy, less the noise, over coarse: brightness cancels out."""
    mosaic = frame.as_bayer().float()
    grey = halve(mosaic[None])
    fine, coarse = (
        float(sum(slope.square_().mean() for slope in slopes(image)))
        for image in (smooth(grey), halve(halve(grey)))
    )
    noise = NOISE_IN_GRADIENT * noise_variance(mosaic.numpy())
    clipped = float((mosaic[::3, ::3] >= CLIPPED).float().mean())
    return Appraisal((fine - noise) / (coarse + noise + 1e-12), max(float(grey.mean()), 0), clipped)


def best_reference(frames: Sequence[Frame], appraisals: Mapping[Frame, Appraisal]) -> Frame:
    """The sharpest of the shortest exposures: the merge starts from it, so it must clip the least.

    Without exposure tags, clipping itself tells. A frame far darker than its like is a misfire.
    """

    def lit(frames: Sequence[Frame], share: float) -> list[Frame]:
        typical = statistics.median_high(appraisals[frame].brightness for frame in frames)
        return [frame for frame in frames if appraisals[frame].brightness >= share * typical]

    if shortest := min(frame.light for frame in frames):
        frames = [frame for frame in frames if frame.light < BRACKET * shortest]
    else:
        frames = lit(frames, 1 / MAX_GAIN)
        most = CLIPS_ALIKE * min(appraisals[frame].clipped for frame in frames) + CLIPS_LITTLE
        frames = [frame for frame in frames if appraisals[frame].clipped <= most]
    return max(lit(frames, MISFIRE), key=lambda frame: appraisals[frame].sharpness)


def check_reference(reference: int | None, count: int) -> None:
    if reference is not None and not 0 <= reference < count:
        raise UsageError(f"there is no reference frame {reference}: the burst has frames 0 to {count - 1}")


def reference_first(burst: Tensor, reference: int | None) -> Tensor:
    check_reference(reference, len(burst))
    return burst.roll(-reference, 0) if reference else burst
