"""A picture of how FC4 came to its estimate."""

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.pipeline import Colour, develop
from burstsr_cli.engine.reports.pictures import side_by_side

PANEL = 640  # px, the long side
EXAGGERATION = 3


def draw_votes(picture: np.ndarray, local: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The corrected 8-bit `picture`; then `confidence` (h, w) over it, and the `local` estimates (h, w, 3).

    These are relative to the pooled estimate, so a region that agrees with it stays grey.
    """
    size = [max(1, round(n * PANEL / max(picture.shape[:2]))) for n in picture.shape[1::-1]]
    photo = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)

    weights = cv2.resize(np.sqrt(confidence / confidence.max()), size, interpolation=cv2.INTER_LINEAR)
    heat = cv2.cvtColor(
        cv2.applyColorMap((255 * weights).astype(np.uint8), cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB
    )

    tints = ((local + 1e-3) / (np.tensordot(confidence, local, 2) + 1e-3)) ** EXAGGERATION
    swatches = develop(0.6 * tints / tints.max(2, keepdims=True), Colour(), exposure=1)
    swatches = cv2.resize(swatches, size, interpolation=cv2.INTER_NEAREST)
    return side_by_side(
        {
            "corrected": photo,
            "confidence (bright is high)": cv2.addWeighted(heat, 0.6, grey, 0.4, 0),
            f"local estimates (casts x{EXAGGERATION})": cv2.addWeighted(swatches, 0.7, grey, 0.3, 0),
        }
    )
