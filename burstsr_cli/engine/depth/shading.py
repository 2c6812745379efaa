"""Depth maps as lit surfaces, on which noise is plain to see."""

from collections.abc import Mapping

import cv2
import numpy as np

from burstsr_cli.engine.formats.depth import readings
from burstsr_cli.engine.formats.pictures.reading import to_integers
from burstsr_cli.engine.reports.pictures import side_by_side

FOCAL = 525  # pixels, for frames up to 640 across; the true value would only change the contrast
HOLE = (40, 50, 90)


def shade(depth: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 RGB, lit from the upper left, with holes in dark blue."""
    plane = readings(depth)
    height = np.log(np.where(plane > 0, plane, np.nan)) * FOCAL * max(1, max(plane.shape) / 640)
    across, down = (np.nan_to_num(cv2.Sobel(height, -1, *axis, ksize=1) / 2) for axis in ((1, 0), (0, 1)))
    facing = (0.8 - 0.4 * across - 0.45 * down) / np.sqrt(1 + across**2 + down**2)
    picture = cv2.cvtColor(to_integers(0.45 + 0.5 * facing), cv2.COLOR_GRAY2RGB)
    picture[plane == 0] = HOLE
    return picture


def shaded_panels(maps: Mapping[str, np.ndarray]) -> np.ndarray:
    return side_by_side({caption: shade(depth) for caption, depth in maps.items()})
