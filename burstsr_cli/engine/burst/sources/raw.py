"""Bursts of camera RAW files, which become a DNG or a finished picture."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from burstsr_cli.engine.burst.merge.frames import Frame, make_frame
from burstsr_cli.engine.burst.sources.preview import encode_preview
from burstsr_cli.engine.burst.sources.source import CHALLENGE, Merged, Request
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera import dng
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.grouping import RawBurst
from burstsr_cli.engine.formats.camera.patterns import is_bayer
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop, upright
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, Sensor, read_raw
from burstsr_cli.engine.formats.camera.tags import checking_tags
from burstsr_cli.engine.formats.datasets.challenge import encode_linear
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import MAX_CPU_JOBS
from burstsr_cli.engine.runtime.parallel import cores, run_batch
from burstsr_cli.engine.storage.settings import Role


def estimated_colour(image: np.ndarray, colour: Colour) -> Colour:
    from burstsr_cli.engine.colour.balancing import estimate_illuminant

    step = max(1, min(image.shape[:2]) // 1024)
    illuminant = estimate_illuminant(image[::step, ::step])
    return replace(colour, gains=illuminant[1] / illuminant)


@dataclass(frozen=True)
class RawFinisher:
    shot: Shot
    sensor: Sensor

    @property
    def orientation(self) -> int:
        return self.sensor.orientation

    def tags(self, request: Request) -> dng.Tags:
        with checking_tags(self.shot.path):
            return dng.merged_tags(self.shot, self.sensor, request.scale, not request.cropped)

    def check(self, request: Request) -> None:
        if request.format == "dng":
            self.tags(request)

    def picture(self, image: np.ndarray, colour: Colour, request: Request) -> np.ndarray:
        picture = develop(image, colour, request.exposure, 16 if request.format == "tif" else 8)
        if (aspect := self.sensor.pixel_aspect) != 1:
            picture = cv2.resize(picture, None, fx=aspect, fy=1, interpolation=cv2.INTER_CUBIC)
        return upright(picture, self.orientation)

    def finish(self, merged: Merged, request: Request, file: BinaryIO) -> bytes | None:
        image = merged.image.clip(0, 1, out=merged.image)
        colour = estimated_colour(image, self.sensor.colour) if request.auto_wb else self.sensor.colour
        if request.format == "dng":
            tags = self.tags(request)
            counts = cv2.multiply(image, (LINEAR_WHITE,) * 4, dtype=cv2.CV_16U)
            dng.write_linear_dng(
                file, counts, dng.with_white_balance(tags, colour.gains) if request.auto_wb else tags
            )
        elif request.format == CHALLENGE:
            file.write(encode_linear(image.transpose(2, 0, 1)))
        else:
            file.write(encode_rgb(self.picture(image, colour, request), f".{request.format}"))
        if not request.preview:
            return None
        mosaic, corner = merged.reference.mosaic.numpy(), merged.region[:2]
        return encode_preview(mosaic, corner, image, request.scale, merged.frames, colour, self.orientation)


def read_frame(shot: Shot) -> tuple[Frame, RawFinisher]:
    mosaic, sensor = read_raw(shot.path)
    if (pattern := sensor.pattern) is None or not is_bayer(pattern):
        kind = "a linear DNG, or from a monochrome" if pattern is None else "from an X-Trans or Quad Bayer"
        raise FileError(shot.path, f"{kind} sensor; merging needs Bayer RAW files")
    if sensor.shading:
        sensor.shading.apply(mosaic)
    return make_frame(str(shot.path), mosaic, pattern, shot.light), RawFinisher(shot, sensor)


@dataclass(frozen=True)
class RawSource:
    burst: RawBurst
    role: Role = "handheld"
    default_format: str = "dng"

    @property
    def name(self) -> str:
        return self.burst.name

    @property
    def files(self) -> list[Path]:
        return self.burst.frames

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.burst.shots), *self.burst.shots[0].size

    def describe(self) -> str:
        return self.burst.describe()

    def read(self, reporter: Reporter) -> dict[Frame, RawFinisher]:
        batch = run_batch("reading", read_frame, self.burst.shots, reporter, min(cores(), MAX_CPU_JOBS))
        read = dict(pair for _, pair in batch)
        if len({frame.picture for frame in read}) > 1:
            raise FileError(self.files[0], "the frames of its burst have different Bayer orders")
        return read
