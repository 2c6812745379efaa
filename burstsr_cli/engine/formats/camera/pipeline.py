"""The camera pipeline: from linear sensor RGB to a picture that looks right."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb
from burstsr_cli.engine.runtime.parallel import thread_map

SRGB_TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)
MIDDLE_GREY = 0.09  # where `auto_exposure` aims the median
SHOULDER = 0.4  # tones are linear up to here
MAX_EXPOSURE = 256.0
PIXELS_AT_ONCE = 1 << 18
CURVE_STEPS = 1 << 18  # four for each level of a 16-bit picture


def camera_to_srgb(xyz_to_camera: np.ndarray) -> np.ndarray:
    """The matrix from white-balanced camera RGB to linear sRGB, which keeps white white."""
    to_camera = xyz_to_camera @ SRGB_TO_XYZ
    return np.linalg.inv(to_camera / to_camera.sum(1, keepdims=True))


@dataclass(frozen=True)
class Colour:
    """White-balance `gains` (R, G, B), and the 3 x 3 matrix from balanced camera RGB to linear sRGB."""

    gains: np.ndarray = field(default_factory=lambda: np.ones(3))
    to_srgb: np.ndarray = field(default_factory=lambda: np.eye(3))
    daylight: np.ndarray | None = None  # the camera's RGB for D65, if known

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Linear sRGB, 0..1. Every channel is cut where the first one clips, so highlights stay white."""
        balanced = cv2.transform(image.astype(np.float32, copy=False), np.diag(self.gains / min(self.gains)))
        return cv2.transform(np.minimum(balanced, 1, out=balanced), self.to_srgb).clip(0, 1)


def auto_exposure(image: np.ndarray, colour: Colour, white: float = 1) -> float:
    """The gain, 1 or more, that lifts the median towards middle grey as far as the highlights allow."""
    step = max(1, round((image.shape[0] * image.shape[1] / 65536) ** 0.5))
    median, bright = np.percentile(colour.apply(image[::step, ::step] / white).mean(2), (50, 97)) + 1e-6
    return float(np.clip(min(max(MIDDLE_GREY / median, 0.5 / bright), 1 / bright), 1, MAX_EXPOSURE))


def develop(
    image: np.ndarray, colour: Colour, exposure: float | None = None, bits: int = 8, white: float = 1
) -> np.ndarray:
    """A finished sRGB picture of 8 or 16 bits from linear camera RGB (H, W, 3) that runs from 0 to `white`.

    `exposure` is a gain, chosen from the image if None. A soft shoulder keeps what it pushes past white.
    """
    exposure = exposure or auto_exposure(image, colour, white)
    lit = np.linspace(0, exposure, CURVE_STEPS)
    over, peak = (lit - SHOULDER).clip(min=0) / (1 - SHOULDER), (max(exposure, 1) - SHOULDER) / (1 - SHOULDER)
    shoulder = over * (1 + over / peak**2) / (1 + over)  # Reinhard 2002
    toned = lit.clip(max=SHOULDER) + (1 - SHOULDER) * shoulder
    curve = np.rint(linear_to_srgb(toned) * (2**bits - 1)).astype(f"uint{bits}")
    return in_strips(image, colour, white, bits, lambda linear, _: look_up(curve, linear))


def look_up(curve: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` through a `curve` whose entries are evenly spaced from 0 to 1."""
    return curve.take((values * (len(curve) - 1) + 0.5).astype(np.int32), mode="clip")


def in_strips(
    image: np.ndarray,
    colour: Colour,
    white: float,
    bits: int,
    tone: Callable[[np.ndarray, slice], np.ndarray],
) -> np.ndarray:
    """A picture of camera RGB. `tone` gets each strip as linear sRGB, with its rows, and gives its levels."""
    picture = np.empty(image.shape, f"uint{bits}")
    count = max(1, PIXELS_AT_ONCE // image.shape[1])

    def finish(top: int) -> None:
        rows = slice(top, top + count)
        picture[rows] = tone(colour.apply(np.divide(image[rows], white, dtype=np.float32)), rows)

    list(thread_map(finish, range(0, len(image), count)))
    return picture
