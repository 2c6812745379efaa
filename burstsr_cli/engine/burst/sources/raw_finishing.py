"""From the merge of RAW frames to the file that the photographer opens: a DNG, or a finished picture."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO

import cv2
import numpy as np
from PIL.ExifTags import Base as Tag

from burstsr_cli import __version__
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.sources.preview import before_and_after, encode_panels
from burstsr_cli.engine.burst.sources.source import CHALLENGE, Merged, Request
from burstsr_cli.engine.formats.camera import linear_dng
from burstsr_cli.engine.formats.camera.dng import MERGE_SOFTWARE, with_white_balance
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.highlights import Highlights
from burstsr_cli.engine.formats.camera.look import MIN_BRACKET, Look, Metering, camera_look, choose_look
from burstsr_cli.engine.formats.camera.metadata import read_metadata, read_preview
from burstsr_cli.engine.formats.camera.opcodes import corrects_fringes
from burstsr_cli.engine.formats.camera.patterns import demosaic, overview
from burstsr_cli.engine.formats.camera.pipeline import Colour
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, Sensor, opcode_list
from burstsr_cli.engine.formats.camera.tags import Tags, checking_tags, numbers
from burstsr_cli.engine.formats.datasets.challenge import encode_linear
from burstsr_cli.engine.formats.pictures.orientation import upright
from burstsr_cli.engine.formats.pictures.profiles import SRGB
from burstsr_cli.engine.formats.pictures.reading import Picture
from burstsr_cli.engine.formats.pictures.tags import Exif
from burstsr_cli.engine.formats.pictures.writing import encode_picture
from burstsr_cli.engine.runtime.parallel import thread_map

OVERVIEW_SIDE = 640  # px of the whole frame, for metering
PARTLY_CLIPPED = 0.5  # a pixel of the overview this bright may hold clipped samples
ROWS_AT_ONCE = 128
ESTIMATING_SIDE = 1024  # px at least, for the white balance
MOST_BASELINE = 8  # stops either way; phones ask for up to 4
NO_HEADROOM = 1.002  # less than this past white is rounding
HEADROOM_STEP = 1 / 8  # stops
# A merge gets floats if its range is this many times a frame's, which a 14-bit sensor's 16 bits cannot hold,
WIDE_RANGE = 6
# and if this percentile is under so many 16-bit steps for each of those times: there, they add to the noise.
DARKEST, FEWEST_STEPS = 1, 4
EXIF_SRGB = 1

Places = tuple[np.ndarray, np.ndarray]  # of a picture's rows and columns, in px of the frame


def places_of(shape: tuple[int, ...], corner: tuple[float, float], scale: Iterable[float]) -> Places:
    """For a picture that starts at this `corner` of the frame, and has `scale` pixels for each of its."""
    ys, xs = (
        start + (np.arange(count) + 0.5) / times - 0.5 for count, start, times in zip(shape, corner, scale)
    )
    return ys, xs


def estimated_colour(image: np.ndarray, colour: Colour) -> Colour:
    from burstsr_cli.engine.colour.balancing import estimate_illuminant

    step = max(1, min(image.shape[:2]) // ESTIMATING_SIDE)
    illuminant = estimate_illuminant(image[::step, ::step].clip(0, 1))
    return replace(colour, gains=illuminant[1] / illuminant)


def headroom_for(brightest: float) -> float:
    if brightest <= NO_HEADROOM:
        return 1
    return 2 ** (math.ceil(math.log2(brightest) / HEADROOM_STEP) * HEADROOM_STEP)


def needs_floats(image: np.ndarray, headroom: float, longest: float) -> bool:
    """Whether 16 bits up to `headroom` would lose what a frame `longest` times as bright has brought."""
    if (span := headroom * longest) < WIDE_RANGE:
        return False
    darkest = np.percentile(np.atleast_3d(linear_dng.fitted(image, OVERVIEW_SIDE)).mean(2), DARKEST)
    return bool(darkest / headroom * LINEAR_WHITE < FEWEST_STEPS * span)


@dataclass(frozen=True)
class RawFinisher:
    shot: Shot
    sensor: Sensor

    @property
    def orientation(self) -> int:
        return self.sensor.orientation

    @cached_property
    def metadata(self) -> Exif:
        return read_metadata(self.shot, self.sensor.tags)

    def exif(self, request: Request) -> Exif:
        return self.metadata if request.location else replace(self.metadata, location={})

    def tags(self, request: Request) -> Tags:
        with checking_tags(self.shot.path):
            return linear_dng.merged_tags(self.sensor, self.metadata, request.scale, not request.cropped)

    def may_have_fringes(self, request: Request) -> bool:
        """Not if the DNG tells the editor to remove them, which must not happen twice."""
        passed_on = request.format == "dng" and not request.cropped
        corrected = passed_on and corrects_fringes(opcode_list(self.sensor.tags, Tag.OpcodeList3))
        return not (corrected or self.sensor.monochrome or request.format == CHALLENGE)

    def may_have_lens_blur(self, request: Request) -> bool:
        """Not without a lens in the tags: in a rendering or an instrument's frame, softness may be data."""
        return request.format != CHALLENGE and bool(
            self.shot.f_number or self.shot.focal_length or self.shot.lens
        )

    @cached_property
    def baseline(self) -> float:
        """The gain that a DNG asks every editor for."""
        stops = np.nan_to_num(numbers(self.sensor.tags, Tag.BaselineExposure, 0)[0])
        return 2 ** float(np.clip(stops, -MOST_BASELINE, MOST_BASELINE))

    def check(self, request: Request) -> None:
        if request.format == "dng":
            self.tags(request)
        with checking_tags(self.shot.path):
            self.baseline  # noqa: B018

    def restore(self, image: np.ndarray, places: Places, colour: Colour, ceiling: float) -> float:
        """Undo lens shading, and keep what clips at `ceiling` white. Returns the highest true value.

        Afterwards `image` is to be cut at a white of the caller's choice.
        """
        pixels, sensor = np.atleast_3d(image), self.sensor
        colours = pixels.shape[2]

        def restore_strip(top: int) -> float:
            rows = slice(top, top + ROWS_AT_ONCE)
            highlights = Highlights(pixels[rows], sensor.ceiling[:colours], ceiling)
            if sensor.shading:
                sensor.shading.undo(pixels[rows], places[0][rows], places[1])
            brightest = highlights.brightest() if sensor.shading or ceiling > 1 else 1
            highlights.fill(colour.gains[:colours])
            return brightest

        return max(thread_map(restore_strip, range(0, len(pixels), ROWS_AT_ONCE)))

    def widest_white(self, ceiling: float) -> float:
        """The highest value that any part of this frame's merge can have."""
        if not (shading := self.sensor.shading):
            return ceiling
        ys, xs = (np.linspace(0, side - 1, 33) for side in self.sensor.size)
        return ceiling * max(1, *(float(shading.of_colour(colour, ys, xs).max()) for colour in range(3)))

    def overview(self, merged: Merged) -> np.ndarray:
        """All of the reference frame, small. Where it clips, a bracket's shortest frame stands in."""

        def small(frame: Frame) -> np.ndarray:
            return overview(frame.visible.numpy(), frame.visible_pattern, OVERVIEW_SIDE)

        image, sensor = small(merged.reference), self.sensor
        if merged.ceiling >= MIN_BRACKET:
            shortest = int(np.argmax(merged.gains))
            unclipped = np.maximum(image, small(merged.used[shortest]) * np.float32(merged.gains[shortest]))
            image = np.where(image > PARTLY_CLIPPED, unclipped, image)
        if sensor.shading:
            places = places_of(image.shape, (0, 0), np.divide(image.shape[:2], sensor.size))
            sensor.shading.undo(image[..., :1] if sensor.monochrome else image, *places)
        return demosaic(image[..., 0].copy(), None) if sensor.monochrome else image

    def metering(self, merged: Merged) -> Metering:
        """On the whole frame, so that a crop looks as it does in the whole picture."""
        image, sensor, shot = self.overview(merged), self.sensor, self.shot
        x, y, width, height = sensor.crop or (0, 0, *sensor.size[::-1])
        rows, columns = (
            slice(start * small // side, math.ceil((start + length) * small / side))
            for start, length, small, side in zip((y, x), (height, width), image.shape, sensor.size)
        )
        light_value = math.log2(100 / shot.light) if shot.seconds and shot.f_number and shot.iso else None
        return Metering(image, (rows, columns), read_preview(shot.path), light_value)

    def plain_look(self, colour: Colour, white: float) -> Look:
        return Look(colour, white, max(1, self.baseline))

    def picture(self, image: np.ndarray, places: Places, look: Look, bits: int = 8) -> np.ndarray:
        ys, xs = ((along + 0.5) / side for along, side in zip(places, self.sensor.size))
        return look.render(demosaic(image, None), bits, (ys, xs))

    def write_dng(
        self, merged: Merged, request: Request, colour: Colour, brightest: float, file: BinaryIO
    ) -> None:
        headroom = headroom_for(brightest)
        image = merged.image.clip(0, headroom, out=merged.image)
        storage = linear_dng.Storage(headroom, needs_floats(image, headroom, merged.longest))
        if storage.floating:
            merged.findings.append("stored as floats")
        tags = self.tags(request)
        if colour is not self.sensor.colour:
            tags = with_white_balance(tags, colour.gains)
        # No lifted shadows here: RawTherapee takes its tone curve from this preview.
        look = camera_look(self.plain_look(colour, headroom), self.metering(merged))
        preview = look.render(demosaic(linear_dng.preview_source(image, tags), None))
        linear_dng.write_linear_dng(file, image, storage, tags, self.exif(request), preview)

    def encode(self, pixels: np.ndarray, request: Request) -> bytes:
        if (aspect := self.sensor.pixel_aspect) != 1:
            pixels = cv2.resize(pixels, None, fx=aspect, fy=1, interpolation=cv2.INTER_CUBIC)
        exif = self.metadata.with_software(f"{MERGE_SOFTWARE} {__version__}")
        exif = replace(exif, photo=exif.photo | {Tag.ColorSpace: EXIF_SRGB})
        picture = Picture(upright(pixels, self.orientation), profile=SRGB, exif=exif)
        return encode_picture(
            picture, f".{request.format}", quality=request.quality, with_location=request.location
        )

    def encode_preview(self, merged: Merged, scale: int, look: Look) -> bytes:
        frame, samples = merged.reference, merged.reference.visible.numpy()
        before, after, corner = before_and_after(
            samples, frame.visible_pattern, merged.corner, merged.image, scale
        )
        places = places_of(after.shape, corner, (scale, scale))
        before = np.ascontiguousarray(before[..., 0] if self.sensor.monochrome else before)
        self.restore(before, places, look.colour, 1)
        before, after = (self.picture(panel, places, look) for panel in (before, after))
        return encode_panels(before, after, merged.frames, scale, self.orientation)

    def finish(self, merged: Merged, request: Request, file: BinaryIO) -> bytes | None:
        if self.sensor.monochrome and merged.image.ndim == 3:
            merged = replace(merged, image=np.ascontiguousarray(merged.image[..., 0]))
        image, colour = merged.image, self.sensor.colour
        places = places_of(image.shape, merged.corner, (request.scale, request.scale))
        if request.auto_wb and not self.sensor.monochrome:
            whole = self.overview(merged) if request.cropped or self.sensor.shading else image
            colour = estimated_colour(whole, colour)
        brightest = self.restore(image, places, colour, merged.ceiling)

        is_picture = request.format not in ("dng", CHALLENGE)
        if is_picture or request.preview:
            plain = self.plain_look(colour, self.widest_white(merged.ceiling))
            look = choose_look(plain, self.metering(merged), merged.longest, merged.bracket)
            look = replace(look, exposure=request.exposure or 1)
        preview = self.encode_preview(merged, request.scale, look) if request.preview else None
        if is_picture:
            pixels = self.picture(image, places, look, 16 if request.format == "tif" else 8)
            file.write(self.encode(pixels, request))
        elif request.format == CHALLENGE:
            file.write(encode_linear(demosaic(image, None).transpose(2, 0, 1)))
        else:
            self.write_dng(merged, request, colour, brightest, file)
        return preview
