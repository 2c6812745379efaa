"""Merging data sets of PNG bursts, on the challenge and the real track."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.jobs.job import MergeJob, Plan
from burstsr_cli.engine.burst.jobs.options import InferOptions
from burstsr_cli.engine.burst.merge.challenge import CHALLENGE_SCALE
from burstsr_cli.engine.burst.merge.frames import size_problem
from burstsr_cli.engine.burst.merge.reference import reference_first
from burstsr_cli.engine.burst.sources.preview import encode_preview
from burstsr_cli.engine.burst.sources.source import CHALLENGE
from burstsr_cli.engine.errors import BurstsrError, FileError, UsageError
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop
from burstsr_cli.engine.formats.datasets.burst_sets import StoredBurst
from burstsr_cli.engine.formats.datasets.challenge import encode_linear
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.reporting import NotesOf, Reporter
from burstsr_cli.engine.runtime.devices import compute_map, working_memory
from burstsr_cli.engine.runtime.parallel import attempt, successes, thread_map
from burstsr_cli.engine.storage.outputs import pending

GPU_BATCH = 32
BYTES_A_SAMPLE = 400  # at scale 4
LEAST_BYTES = 10**8  # for a burst of any size
MAX_SAMPLES = 400_000_000
TYPICAL_COLOUR = Colour(np.array([2.15, 1, 1.7]))  # the generator's mean gains, for bursts without metadata


class SetJob(MergeJob[StoredBurst]):
    """A set's bursts are all of one track, so they share one merger, format and scale."""

    def __init__(
        self, bursts: Sequence[StoredBurst], inputs: Iterable[Path], options: InferOptions, reporter: Reporter
    ):
        self.track = next(burst.track for burst in bursts if burst.frames)
        super().__init__(bursts, inputs, options, reporter)
        self.merger, self.format, self.scale = self.plans[0].merger, self.plans[0].format, self.plans[0].scale

    def plan(self, burst: StoredBurst) -> Plan:
        plan = self.make_plan(burst.name, burst.frames, self.track, CHALLENGE, CHALLENGE_SCALE)
        if self.track == "real" or plan.format != CHALLENGE or self.options.preview:  # levels and colours
            metadata = [path for path in burst.files() if path not in (*burst.frames, burst.truth)]
            return replace(plan, tools=[*plan.tools, *metadata])
        return plan

    def read(self, burst: StoredBurst) -> Tensor:
        count, (_, _, h, w) = len(burst.frames), burst.read(1).shape
        if problem := size_problem(count, 2 * h, 2 * w):
            raise FileError(burst.folder, problem)
        if count * 4 * h * w > MAX_SAMPLES:
            raise FileError(burst.folder, f"over the limit of {MAX_SAMPLES // 10**6} million samples a burst")
        try:
            return reference_first(torch.from_numpy(burst.read()), self.options.reference)
        except UsageError as error:
            raise FileError(burst.folder, str(error)) from error

    def merge(self, bursts: Sequence[StoredBurst], planes: Tensor) -> Sequence[Tensor]:
        if self.track == "real":
            notes = (NotesOf(burst.name, self.reporter) for burst in bursts)
            return [self.merger.merge_real(burst, self.scale, own) for burst, own in zip(planes, notes)]
        count = max(1, working_memory(self.merger.device) // BYTES_A_SAMPLE // planes[0].numel())
        return [x for batch in planes.split(count) for x in self.merger.merge_challenge(batch, self.scale)]

    def write(self, merged: tuple[StoredBurst, Tensor, Tensor]) -> None:
        burst, planes, image = merged
        result, *preview = self.options.targets(burst.name, self.format)
        if not image.sum().isfinite():
            raise FileError(burst.folder, f"model {self.merger.name} gave values that are not finite")
        if self.format == CHALLENGE:
            self.outputs.write(result, encode_linear(image.numpy()))
        if self.format == CHALLENGE and not preview:
            return
        colour, pixels = burst.colours() or TYPICAL_COLOUR, image.permute(1, 2, 0).contiguous().numpy()
        if self.format != CHALLENGE:
            picture = develop(pixels, colour, self.options.gain, 16 if self.format == "tif" else 8)
            self.outputs.write(result, encode_rgb(picture, result.suffix))
        if preview:
            mosaic = mosaic_of(planes[0]).numpy()
            self.outputs.write(preview[0], encode_preview(mosaic, pixels, self.scale, len(planes), colour))

    def work(self, bursts: Sequence[StoredBurst]) -> list[Exception | None]:
        """Read, merge and write one batch. Each burst gives its error, or None."""
        outcomes: dict[StoredBurst, Exception | None] = {}
        alike = defaultdict(list)
        for burst, planes in zip(bursts, thread_map(attempt(self.read), bursts)):
            if isinstance(planes, Exception):
                outcomes[burst] = planes
            else:
                alike[planes.shape].append((burst, planes))
        for pairs in alike.values():
            group, read = zip(*pairs)
            merged = zip(group, read, self.merge(group, torch.stack(read)))
            outcomes.update(zip(group, thread_map(attempt(self.write), merged)))
        return [outcomes[burst] for burst in bursts]

    def memory_for(self, bursts: Sequence[StoredBurst]) -> int | None:
        """Bytes to merge the largest. None for a user's own network, or if that burst is damaged."""
        with suppress(BurstsrError, OSError):
            if self.merger.purpose and (whole := [burst for burst in bursts if burst.frames]):
                largest = max(whole, key=lambda burst: len(burst.frames) * burst.frames[0].stat().st_size)
                return LEAST_BYTES + BYTES_A_SAMPLE * len(largest.frames) * largest.read(1).size
        return None

    def run(self) -> int:
        if self.format == "dng" or self.options.crop or self.options.auto_wb or self.options.soften:
            raise UsageError(
                "DNG output, --crop, --wb and --soften are for camera RAW files, not for PNG bursts"
            )
        if self.format in ("webp", "bmp"):
            raise UsageError(
                f"PNG bursts are written as challenge, PNG, TIFF or JPEG files, not as {self.format}"
            )
        todo = pending(self.share, self.claim, self.reporter, as_one_set=True)
        size = GPU_BATCH if self.merger.device.type != "cpu" and self.track == "challenge" else 1
        batches = [todo[start : start + size] for start in range(0, len(todo), size)]
        bytes_each = self.memory_for(todo)
        outcomes = chain.from_iterable(compute_map(self.work, batches, self.merger.device, bytes_each))
        done = len(list(successes("merging", todo, outcomes, self.reporter)))
        self.conclude(done)
        return done
