"""Merging a camera's bursts, one at a time: source, frames, motion, merge, finish, file."""

import math
from pathlib import Path

import cv2
import numpy as np
import torch

from burstsr_cli.engine.burst.jobs.job import MergeJob, Plan
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import size_problem
from burstsr_cli.engine.burst.merge.handheld import HANDHELD_SCALE
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.tiles import merge_image
from burstsr_cli.engine.burst.sources.grain import add_grain
from burstsr_cli.engine.burst.sources.source import CHALLENGE, Merged, Request, Source
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.camera.look import MIN_BRACKET
from burstsr_cli.engine.formats.camera.pipeline import upright
from burstsr_cli.engine.runtime.devices import MAX_CPU_JOBS
from burstsr_cli.engine.runtime.memory import free_memory
from burstsr_cli.engine.runtime.parallel import cores, run_batch

SMALLER = "try a smaller --scale, or --crop"
MAX_TIFF_BYTES = 2**32 - 2**24  # of a DNG too: offsets have 32 bits, and the tags need room
# Memory, in bytes a pixel
FRAME_BYTES = 2.2  # float16, and its flow
ALIGNING_BYTES = 40  # for each core
OUTPUT_BYTES = {"dng": 18, "tif": 30, "png": 22, "jpg": 19, CHALLENGE: 42}  # with copies on the way
TILE_BYTES = 4e8  # in all, for each core


def region_of(crop: tuple[int, int, int, int], picture: Box, orientation: int) -> Box:
    """The part of the padded mosaic that `crop` (x, y, width, height) marks in the upright frame."""
    x, y, width, height = crop
    axes = np.ogrid[picture.top : picture.bottom, picture.left : picture.right]
    turned = [upright(axis, orientation) for axis in np.broadcast_arrays(*axes)]
    if x + width > turned[0].shape[1] or y + height > turned[0].shape[0]:
        raise UsageError(f"--crop leaves the frame, which is {turned[0].shape[1]} x {turned[0].shape[0]} px")
    rows, columns = (sorted(map(int, (axis[y, x], axis[y + height - 1, x + width - 1]))) for axis in turned)
    return Box(rows[0], columns[0], rows[1] + 1, columns[1] + 1)


def check_size(source: Source, request: Request, crop: tuple[int, int, int, int] | None) -> None:
    (count, height, width), first = source.shape, source.files[0]
    if problem := size_problem(count, height, width):
        raise FileError(first, problem)
    pixels = request.scale**2 * (crop[2] * crop[3] if crop else height * width)
    if request.format in ("dng", "tif") and 6 * pixels > MAX_TIFF_BYTES:
        raise FileError(first, f"the {request.format.upper()} would pass the 4 GB limit; {SMALLER}")
    jobs = min(cores(), MAX_CPU_JOBS)
    aligning = jobs * ALIGNING_BYTES * height * width
    merging = jobs * TILE_BYTES + OUTPUT_BYTES[request.format] * pixels
    if (needed := FRAME_BYTES * count * height * width + max(aligning, merging)) > (free := free_memory()):
        amounts = f"about {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB are free"
        raise FileError(first, f"this burst needs {amounts}; {SMALLER}, or fewer frames")


def closing_line(source: Source, merged: Merged, result: Path) -> str:
    """What the merge found."""
    parts = [f"{merged.frames} of {source.shape[0]} frames, on {Path(merged.reference.name).name}"]
    if merged.bracket >= MIN_BRACKET:
        parts.append(f"a bracket of {math.log2(merged.bracket):.1f} EV")
    if merged.fallback is not None and merged.frames > 1:
        parts.append(f"{merged.fallback:.0%} from one frame alone")
    size = result.stat().st_size
    parts += [*merged.findings, f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"]
    return f"{source.name}: {'; '.join(parts)}"


class CameraJob(MergeJob[Source]):
    def plan(self, source: Source) -> Plan:
        return self.make_plan(source.name, source.files, source.role, source.default_format, HANDHELD_SCALE)

    def merge(self, source: Source) -> bool:
        options, reporter, plan = self.options, self.reporter, self.plan(source)
        request = options.request(plan.format, plan.scale)
        check_size(source, request, options.crop)
        if not (finishers := source.read(reporter)):
            return False
        count = source.shape[0]
        if options.reference is not None and len(finishers) < count:
            raise FileError(source.files[0], "not merged, as --reference counts frames that cannot be read")

        aligned, used = align_frames(list(finishers), options.reference, plan.merger.device, reporter)
        reference, finisher = used[0], finishers[used[0]]
        finisher.check(request)
        region = reference.picture
        if options.crop:
            region = region_of(options.crop, region, finisher.orientation)

        image = merge_image(plan.merger, aligned, plan.scale, reporter, region=region).numpy()
        if options.soften:
            cv2.GaussianBlur(image, (0, 0), options.soften, dst=image)
        merged = Merged(image, used, aligned.gains, region)
        if options.grain:
            add_grain(merged, plan.scale, options.grain)

        with self.outputs.open(plan.targets[0]) as file:
            preview = finisher.finish(merged, request, file)
        if preview:
            self.outputs.write(plan.targets[1], preview)
        reporter.note(closing_line(source, merged, plan.targets[0]))
        return True

    @torch.inference_mode()
    def run(self) -> int:
        done = sum(merged for _, merged in run_batch(None, self.merge, self.todo, self.reporter, workers=1))
        self.conclude(done)
        return done
