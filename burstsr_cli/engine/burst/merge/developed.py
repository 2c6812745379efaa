"""Developed pictures (JPEG, HEIC, video) as frames: back in linear light, and cut down to a mosaic."""

import statistics
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import cv2
import numpy as np

from burstsr_cli.engine.burst.merge.false_colour import hold_colours
from burstsr_cli.engine.burst.merge.frames import Frame, make_frame, size_problem
from burstsr_cli.engine.burst.merge.merger import Merger
from burstsr_cli.engine.burst.merge.reference import BRACKET, check_reference
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.tiles import merge_image
from burstsr_cli.engine.burst.merge.tones import even_bracket
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.look import MIN_BRACKET
from burstsr_cli.engine.formats.camera.mosaics import pattern_of, seen_through
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop
from burstsr_cli.engine.formats.images import to_float
from burstsr_cli.engine.formats.pictures.reading import to_depth
from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear
from burstsr_cli.engine.reporting import Reporter

# Frames take turns at these, so that on a tripod too every pixel is seen in every colour.
PHASES = tuple(map(pattern_of, ("RGGB", "BGGR", "GRBG", "GBRG")))
CHECKED_ROWS = slice(None, None, 16)  # enough to tell two frames apart


@cache
def light_of_levels(levels: int) -> np.ndarray:
    return srgb_to_linear(np.linspace(0, 1, levels)).astype(np.float32)


def to_light(pixels: np.ndarray, linear: bool = False) -> np.ndarray:
    """uint8 or uint16 -> float32. sRGB's curve serves for any gamma: the result goes back through it."""
    if linear:
        return to_float(pixels)
    table = light_of_levels(256**pixels.itemsize)
    return cv2.LUT(pixels, table) if pixels.itemsize == 1 else table.take(pixels)


@dataclass(frozen=True)
class FrameMaker:
    """Makes the frames of one burst, in order."""

    phases: dict[int, np.ndarray] = field(default_factory=dict)  # by checksum: a copy must stay a copy

    def make(self, name: str, pixels: np.ndarray, light: float = 0, linear: bool = False) -> Frame:
        """`pixels` are (H, W, 3) or grey (H, W), uint8 or uint16."""
        if pixels.ndim == 2:
            return make_frame(name, to_light(pixels, linear), None, light, developed=True)
        checksum = zlib.crc32(pixels[CHECKED_ROWS].tobytes())
        pattern = self.phases.setdefault(checksum, PHASES[len(self.phases) % len(PHASES)])
        samples = to_light(seen_through(pattern, pixels), linear)
        return make_frame(name, samples, pattern, light, developed=True)


@dataclass(frozen=True)
class Rendering:
    """From the merge's light back through sRGB's curve. A gain, or light past white, gets a soft shoulder."""

    gain: float = 1
    ceiling: float = 1  # the most light that is told apart
    colour: Colour = field(default_factory=Colour)

    @classmethod
    def of(cls, gains: Sequence[float], ceiling: float, chosen: bool) -> "Rendering":
        """As bright as the middle frame, or as a reference that the user has `chosen`.

        Only a true bracket's highlights are worth a change of look.
        """
        middle = 1 / statistics.median_low(gains)
        return cls(1 if chosen or middle < BRACKET else middle, ceiling if ceiling >= MIN_BRACKET else 1)

    @property
    def is_bracket(self) -> bool:
        """Its reference then lacks the colours of the shadows, or of the highlights."""
        return max(self.gain, self.ceiling) >= MIN_BRACKET

    def __call__(self, image: np.ndarray, bits: int = 8) -> np.ndarray:
        return develop(image, self.colour, self.gain * self.ceiling, bits, self.ceiling)


def check_pictures(given: np.ndarray) -> None:
    floating = given.dtype.kind == "f"
    if (
        given.ndim < 3
        or given.shape[3:] not in ((), (3,))
        or not (floating or given.dtype in (np.uint8, np.uint16))
    ):
        raise UsageError(
            f"developed frames are (N, H, W, 3) or (N, H, W), of uint8, uint16 or floats, "
            f"not {given.dtype} {given.shape}"
        )
    if problem := size_problem(*given.shape[:3]):
        raise UsageError(problem)
    if floating and not -1 < given.min() <= given.max() < 2:
        raise UsageError("frames of floats must be finite, with black at 0 and white at 1")


def merge_developed(
    merger: Merger, pictures: Sequence[np.ndarray], scale: int, reference: int | None, reporter: Reporter
) -> np.ndarray:
    """sRGB, each (H, W, 3) or (H, W), over its type's range -> float32 sRGB from 0 to 1, in that layout."""
    maker = FrameMaker()
    whole = [
        to_depth(pixels.astype(np.float32, copy=False), 16) if pixels.dtype.kind == "f" else pixels
        for pixels in pictures
    ]
    frames = {maker.make(f"frame {index}", pixels): pixels for index, pixels in enumerate(whole)}
    check_reference(reference, len(frames))
    even_bracket(list(frames), None if reference is None else list(frames)[reference])
    burst, used = align_frames(list(frames), reference, merger.device, reporter)
    image = merge_image(merger, burst, scale, reporter).numpy()
    render = Rendering.of(list(burst.all_gains.values()), burst.ceiling, chosen=reference is not None)
    if not render.is_bracket and not used[0].grey:
        hold_colours(image, frames[used[0]], to_light)
    picture = render(image, 16)
    return to_float(picture[..., 0] if used[0].grey else picture)
