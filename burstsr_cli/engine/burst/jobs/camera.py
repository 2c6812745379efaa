"""Merging bursts of camera RAW files into a DNG or a finished picture."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from burstsr_cli.engine.burst.jobs.job import MergeJob
from burstsr_cli.engine.burst.jobs.options import CHALLENGE
from burstsr_cli.engine.burst.jobs.preview import encode_preview
from burstsr_cli.engine.burst.merge.api import size_problem
from burstsr_cli.engine.burst.merge.frames import Frame, make_frame
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.tiles import AlignedBurst, Box, merge_tiles
from burstsr_cli.engine.errors import BurstsrError, FileError, UsageError
from burstsr_cli.engine.formats.camera import dng
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.grouping import RawBurst
from burstsr_cli.engine.formats.camera.patterns import is_bayer
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop, upright
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, Sensor, read_raw
from burstsr_cli.engine.formats.camera.tags import checking_tags
from burstsr_cli.engine.formats.datasets.challenge import encode_linear
from burstsr_cli.engine.formats.images import encode_rgb, to_float
from burstsr_cli.engine.runtime.devices import MAX_CPU_JOBS
from burstsr_cli.engine.runtime.memory import free_memory
from burstsr_cli.engine.runtime.parallel import attempt, cores, run_batch

SMALLER = "try a smaller --scale, or --crop"
OUTPUT_BYTES = {"dng": 6, "tif": 24, "png": 16, "jpg": 13, CHALLENGE: 42}  # a pixel, with copies on the way


def read_frame(shot: Shot) -> tuple[Frame, Sensor]:
    mosaic, sensor = read_raw(shot.path)
    if sensor.pattern is None or not is_bayer(sensor.pattern):
        kind = (
            "a linear DNG, or from a monochrome"
            if sensor.pattern is None
            else "from an X-Trans or Quad Bayer"
        )
        raise FileError(shot.path, f"{kind} sensor; merging needs Bayer RAW files")
    if sensor.shading:
        sensor.shading.apply(mosaic)
    row, column = np.argwhere(sensor.pattern == 0)[0].tolist()
    return make_frame(str(shot.path), mosaic, (row, column), shot.light), sensor


def region_of(crop: tuple[int, int, int, int], picture: Box, orientation: int) -> Box:
    """The part of the padded mosaic that `crop` (x, y, width, height) marks in the upright frame."""
    x, y, width, height = crop
    axes = np.ogrid[picture.top : picture.bottom, picture.left : picture.right]
    turned = [upright(axis, orientation) for axis in np.broadcast_arrays(*axes)]
    if x + width > turned[0].shape[1] or y + height > turned[0].shape[0]:
        raise UsageError(f"--crop leaves the frame, which is {turned[0].shape[1]} x {turned[0].shape[0]} px")
    rows, columns = (sorted(map(int, (axis[y, x], axis[y + height - 1, x + width - 1]))) for axis in turned)
    return Box(rows[0], columns[0], rows[1] + 1, columns[1] + 1)


class CameraJob(MergeJob[RawBurst]):
    default_format, default_scale = "dng", 2

    def check_size(self, burst: RawBurst) -> None:
        count, (height, width) = len(burst.shots), burst.shots[0].size
        if problem := size_problem(count, height, width):
            raise FileError(burst.frames[0], problem)
        crop = self.options.crop
        pixels = self.scale**2 * (crop[2] * crop[3] if crop else height * width)
        if self.format in ("dng", "tif") and 6 * pixels > dng.MAX_DNG_BYTES:
            raise FileError(
                burst.frames[0], f"the {self.format.upper()} would pass the 4 GB limit; {SMALLER}"
            )
        jobs = min(cores(), MAX_CPU_JOBS)
        working = max(jobs * 40 * height * width, jobs * 4e8 + OUTPUT_BYTES[self.format] * pixels)
        if (needed := 2.2 * count * height * width + working) > (free := free_memory()):
            amounts = f"about {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB are free"
            raise FileError(burst.frames[0], f"this burst needs {amounts}; {SMALLER}, or fewer frames")

    def read(self, burst: RawBurst) -> dict[Shot, tuple[Frame, Sensor]]:
        """The frames that can be read. The others are named, and count as failures."""
        read = dict(run_batch("reading", read_frame, burst.shots, self.reporter, min(cores(), MAX_CPU_JOBS)))
        if len({frame.picture for frame, _ in read.values()}) > 1:
            raise FileError(burst.frames[0], "the frames of its burst have different Bayer orders")
        return read

    def render(self, aligned: AlignedBurst, region: Box) -> np.ndarray:
        """(H, W, 3) uint16, from 0 to `LINEAR_WHITE`."""
        size = self.scale * (region.bottom - region.top), self.scale * (region.right - region.left)
        image = np.empty((*size, 3), np.uint16)
        for place, tile in merge_tiles(self.model, aligned, region, self.scale, self.reporter):
            if not tile.sum().isfinite():
                raise BurstsrError(f"model {self.model.name} gave values that are not finite")
            image[place] = (tile.clamp(0, 1) * LINEAR_WHITE + 0.5).to(torch.int32).cpu().numpy()
        if self.options.soften:
            cv2.GaussianBlur(image, (0, 0), self.options.soften, dst=image)
        return image

    def estimated_colour(self, image: np.ndarray, colour: Colour) -> Colour:
        from burstsr_cli.engine.colour.balancing import estimate_illuminant

        step = max(1, min(image.shape[:2]) // 1024)
        illuminant = estimate_illuminant(to_float(image[::step, ::step]))
        return replace(colour, gains=illuminant[1] / illuminant)

    def finished(self, image: np.ndarray, sensor: Sensor, colour: Colour) -> np.ndarray:
        picture = develop(image, colour, self.options.gain, self.bits, LINEAR_WHITE)
        if sensor.pixel_aspect != 1:
            picture = cv2.resize(picture, None, fx=sensor.pixel_aspect, fy=1, interpolation=cv2.INTER_CUBIC)
        return upright(picture, sensor.orientation)

    def merge(self, burst: RawBurst) -> bool:
        options = self.options
        self.check_size(burst)
        if not (read := self.read(burst)):
            return False
        reference = options.reference
        if reference is not None and len(read) < len(burst.shots):
            raise FileError(burst.frames[0], "not merged, as --reference counts frames that cannot be read")
        aligned, used = align_frames(
            [frame for frame, _ in read.values()], reference, self.model.device, self.reporter
        )
        shot, sensor = next((shot, sensor) for shot, (frame, sensor) in read.items() if frame is used[0])
        region = (
            region_of(options.crop, aligned.picture, sensor.orientation) if options.crop else aligned.picture
        )
        with checking_tags(shot.path):
            tags = dng.merged_tags(shot, sensor, self.scale, not options.crop) if self.format == "dng" else {}
        image = self.render(aligned, region)
        colour = self.estimated_colour(image, sensor.colour) if options.auto_wb else sensor.colour

        result, *preview = options.targets(burst.name, self.format)
        if self.format == "dng":
            if options.auto_wb:
                tags = dng.with_white_balance(tags, colour.gains)
            with self.outputs.open(result) as file:
                dng.write_linear_dng(file, image, tags)
        elif self.format == CHALLENGE:
            self.outputs.write(result, encode_linear(to_float(image).transpose(2, 0, 1)))
        else:
            self.outputs.write(result, encode_rgb(self.finished(image, sensor, colour), result.suffix))
        if preview:
            picture = encode_preview(
                used[0].mosaic.numpy(),
                region[:2],
                image,
                self.scale,
                len(used),
                colour,
                sensor.orientation,
                LINEAR_WHITE,
            )
            self.outputs.write(preview[0], picture)
        self.reporter.note(f"{burst.name}: {len(used)} of {len(burst.shots)} frames, on {shot.path.name}")
        return True

    @torch.inference_mode()
    def run(self) -> int:
        done = 0
        for outcome in map(attempt(self.merge), self.todo):
            if isinstance(outcome, UsageError) and len(self.todo) == 1:
                raise outcome
            if isinstance(outcome, Exception):
                self.reporter.fail(outcome)
            else:
                done += outcome
        self.conclude(done)
        return done
