"""Merging a camera's bursts, one at a time: source, frames, motion, merge, finish, file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from burstsr_cli.engine.burst.jobs.job import MergeJob, Plan
from burstsr_cli.engine.burst.jobs.limits import check_size
from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.merge.fringes import find_fringes
from burstsr_cli.engine.burst.merge.handheld import HANDHELD_SCALE
from burstsr_cli.engine.burst.merge.lens_blur import find_lens_blur, undo_lens_blur
from burstsr_cli.engine.burst.merge.loading import FAST_MODELS
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.tiles import merge_image
from burstsr_cli.engine.burst.sources.grain import add_grain
from burstsr_cli.engine.burst.sources.source import Finisher, Merged, Source
from burstsr_cli.engine.errors import BurstsrError, FileError, UsageError
from burstsr_cli.engine.formats.camera.look import MIN_BRACKET
from burstsr_cli.engine.formats.pictures.orientation import upright
from burstsr_cli.engine.runtime.heap import return_freed_memory


class Alignment(NamedTuple):
    burst: AlignedBurst
    used: list[Frame]  # the reference first
    finisher: Finisher  # the reference's
    read: list[str]  # the names of all frames that could be read
    strays: list[Frame]  # those that may show another scene


def region_of(crop: tuple[int, int, int, int], picture: Box, orientation: int) -> Box:
    """The part of the padded mosaic that `crop` (x, y, width, height) marks in the upright frame."""
    x, y, width, height = crop
    axes = np.ogrid[picture.top : picture.bottom, picture.left : picture.right]
    turned = [upright(axis, orientation) for axis in np.broadcast_arrays(*axes)]
    if x + width > turned[0].shape[1] or y + height > turned[0].shape[0]:
        raise UsageError(f"--crop leaves the frame, which is {turned[0].shape[1]} x {turned[0].shape[0]} px")
    rows, columns = (sorted(map(int, (axis[y, x], axis[y + height - 1, x + width - 1]))) for axis in turned)
    return Box(rows[0], columns[0], rows[1] + 1, columns[1] + 1)


@contextmanager
def naming(source: Source, kind: type[BurstsrError]) -> Iterator[None]:
    """Options that do not fit one burst of a card must say which. The error becomes one of this `kind`."""
    try:
        yield
    except UsageError as error:
        raise kind(f"{source.name}: {error}") from error


def closing_line(source: Source, merged: Merged, result: Path) -> str:
    """What the merge found."""
    parts = [f"{merged.frames} of {source.shape[0]} frames, on {Path(merged.reference.name).name}"]
    if merged.bracket >= MIN_BRACKET:
        parts.append(f"a bracket of {math.log2(merged.bracket):.1f} EV")
    if merged.frames > 1:
        parts.append(f"{merged.fallback:.0%} from one frame alone")
    size = result.stat().st_size
    parts += [*merged.findings, f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"]
    return f"{source.name}: {'; '.join(parts)}"


class CameraJob(MergeJob[Source]):
    def plan(self, source: Source) -> Plan:
        return self.make_plan(source.name, source.files, source.role, source.default_format, HANDHELD_SCALE)

    def align(self, source: Source, reference: int | None, keep_strays: bool) -> Alignment | None:
        """None if no frame can be read. Without `keep_strays`, they are dropped with a note."""
        plan = self.plan(source)
        check_size(source, self.options.request(plan.format, plan.scale), self.options.crop)
        if not (finishers := source.read(self.reporter)):
            return None
        if reference is not None and len(source.files) > 1 and len(finishers) < source.shape[0]:
            raise FileError(source.files[0], "not merged, as --reference counts frames that cannot be read")
        frames, strays = list(finishers), list[Frame]()
        if reference is None:
            reference = next((index for index, frame in enumerate(frames) if frame.preferred), None)
        set_aside = strays.append if keep_strays else None
        device, quick = plan.merger.device, self.options.fast and source.role in FAST_MODELS
        with naming(source, UsageError):
            burst, used = align_frames(frames, reference, device, self.reporter, set_aside, quick)
        return Alignment(burst, used, finishers[used[0]], [frame.name for frame in frames], strays)

    def merge(self, source: Source, alignment: Alignment) -> None:
        options, reporter, plan = self.options, self.reporter, self.plan(source)
        request = options.request(plan.format, plan.scale)
        aligned, used, finisher = alignment.burst, alignment.used, alignment.finisher
        finisher.check(request)
        region = used[0].picture
        if options.crop:
            with naming(source, UsageError):
                region = region_of(options.crop, region, finisher.orientation)

        gains = list(aligned.all_gains.values())
        if not options.keep_fringes and finisher.may_have_fringes(request):
            aligned = replace(aligned, fringes=find_fringes(used, gains))
        return_freed_memory()  # the gaps that aligning has left are too small for the result
        image = merge_image(plan.merger, aligned, plan.scale, reporter, region=region).numpy()
        merged = Merged(image, used, gains, region, aligned.ceiling, aligned.fallback(region))
        if aligned.fringes:
            merged.findings.append(f"colour fringes of {aligned.fringes.width:.1f} px removed")
        sharpen = not options.keep_blur and finisher.may_have_lens_blur(request)
        if sharpen and (blur := find_lens_blur(used[0])):
            undo_lens_blur(image, used[0], blur, plan.scale, aligned.ceiling)
            merged.findings.append(f"lens blur of {blur:.1f} px undone")
        if options.soften:
            cv2.GaussianBlur(image, (0, 0), options.soften, dst=image)
        if options.grain:
            add_grain(merged, plan.scale, options.grain)

        with self.outputs.open(plan.targets[0]) as file, naming(source, BurstsrError):
            preview = finisher.finish(merged, request, file)
        if preview:
            self.outputs.write(plan.targets[1], preview)
        reporter.note(closing_line(source, merged, plan.targets[0]))
