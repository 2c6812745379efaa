"""From the merge of developed frames to a picture with their look, profile and tags."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import cv2
import numpy as np

from burstsr_cli import __version__
from burstsr_cli.engine.burst.merge.developed import Rendering, light_of_levels, to_light
from burstsr_cli.engine.burst.merge.false_colour import hold_colours
from burstsr_cli.engine.burst.sources.preview import before_and_after, encode_panels
from burstsr_cli.engine.burst.sources.source import CHALLENGE, Merged, Request
from burstsr_cli.engine.colour.finishing import without_cast
from burstsr_cli.engine.formats.camera.dng import MERGE_SOFTWARE
from burstsr_cli.engine.formats.camera.pipeline import Colour
from burstsr_cli.engine.formats.datasets.challenge import encode_linear
from burstsr_cli.engine.formats.pictures.orientation import upright
from burstsr_cli.engine.formats.pictures.profiles import SRGB
from burstsr_cli.engine.formats.pictures.reading import Picture, to_depth
from burstsr_cli.engine.formats.pictures.writing import check_fits, encode_picture


def is_linear(picture: Picture) -> bool:
    return bool(picture.profile and picture.profile.is_linear)


@dataclass(frozen=True)
class PictureFinisher:
    read: Callable[
        [], Picture
    ]  # the frame again, as stored: keeping every frame whole would double the memory
    size: tuple[int, int]
    orientation: int = 1
    pixel_aspect: float = 1  # width over height
    chosen: bool = False  # by the user, who then gets its brightness in a bracket too

    def check(self, request: Request) -> None:
        if request.format != CHALLENGE and not request.cropped:
            check_fits(request.format, *(request.scale * side for side in self.size))

    def may_have_fringes(self, request: Request) -> bool:
        return False  # the camera has removed them, or mixed the colours so that we no longer can

    def may_have_lens_blur(self, request: Request) -> bool:
        return False  # the camera has sharpened them

    def shaped(self, image: np.ndarray) -> np.ndarray:
        if self.pixel_aspect != 1:
            image = cv2.resize(image, None, fx=self.pixel_aspect, fy=1, interpolation=cv2.INTER_CUBIC)
        return upright(image, self.orientation)

    def picture(self, image: np.ndarray, source: Picture, request: Request, render: Rendering) -> Picture:
        """`source` is the merged part of the reference."""
        deep = request.format == "tif" or (request.format == "png" and source.pixels.itemsize > 1)
        bits, profile = 16 if deep else 8, source.profile
        # BMP holds no profile, and linear light would show bands in 8 bits.
        if profile and (request.format == "bmp" or (profile.is_linear and not deep)):
            render, profile = replace(render, colour=replace(render.colour, to_srgb=profile.to_srgb)), SRGB
        pixels = render(image, bits)
        if profile and profile.is_linear:
            pixels = to_depth(light_of_levels(1 << 16), 16).take(pixels)
        alpha = source.alpha
        if alpha is not None:
            alpha = self.shaped(cv2.resize(to_depth(alpha, bits), pixels.shape[1::-1]))
        exif = source.exif.with_software(f"{MERGE_SOFTWARE} {__version__}")
        return Picture(
            self.shaped(pixels[..., 0] if source.pixels.ndim == 2 else pixels), alpha, profile, exif
        )

    def finish(self, merged: Merged, request: Request, file: BinaryIO) -> bytes | None:
        image, source = merged.image, self.read()
        part = merged.region.slices(origin=merged.reference.picture)
        source = replace(
            source, pixels=source.pixels[part], alpha=None if source.alpha is None else source.alpha[part]
        )
        light_of = partial(to_light, linear=is_linear(source))
        render, in_colour = Rendering.of(merged.gains, merged.ceiling, self.chosen), source.pixels.ndim == 3
        if in_colour and not render.is_bracket:
            hold_colours(image, source.pixels, light_of)
        if source.tone_mapped:
            merged.findings.append(f"HDR ({source.tone_mapped}) tone-mapped to sRGB")

        render, white_balance = replace(render, gain=render.gain * (request.exposure or 1)), np.ones(3)
        if request.format == CHALLENGE:
            file.write(encode_linear(image.transpose(2, 0, 1)))
        else:
            picture, suffix = self.picture(image, source, request, render), f".{request.format}"
            if request.auto_wb and in_colour:
                picture, white_balance = without_cast(picture)
            file.write(
                encode_picture(picture, suffix, quality=request.quality, with_location=request.location)
            )
        if not request.preview:
            return None
        before, after, _ = before_and_after(light_of(source.rgb), None, (0, 0), image, request.scale)
        shown = replace(render, colour=Colour(white_balance, (source.profile or SRGB).to_srgb))
        return encode_panels(
            self.shaped(shown(before)), self.shaped(shown(after)), merged.frames, request.scale
        )
