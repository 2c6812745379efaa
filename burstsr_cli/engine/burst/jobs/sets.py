"""Merging data sets of PNG bursts, on the challenge and the real track."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.jobs.job import MergeJob
from burstsr_cli.engine.burst.jobs.options import CHALLENGE
from burstsr_cli.engine.burst.jobs.preview import encode_preview
from burstsr_cli.engine.burst.merge.api import merge_mosaics, reference_first, size_problem
from burstsr_cli.engine.burst.merge.challenge import CHALLENGE_SCALE, merge_challenge
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop
from burstsr_cli.engine.formats.datasets.burst_sets import StoredBurst
from burstsr_cli.engine.formats.datasets.challenge import encode_linear
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.reporting import NotesOf
from burstsr_cli.engine.runtime.devices import compute_map, working_memory
from burstsr_cli.engine.runtime.parallel import attempt, successes, thread_map

GPU_BATCH = 32
BYTES_A_SAMPLE = 400  # at scale 4
MAX_SAMPLES = 400_000_000
TYPICAL_COLOUR = Colour(np.array([2.15, 1, 1.7]))  # the generator's mean gains, for bursts without metadata


class SetJob(MergeJob[StoredBurst]):
    default_format, default_scale = CHALLENGE, CHALLENGE_SCALE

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
        if self.role == "challenge" or not self.model.ours:
            count = max(1, working_memory(self.model.device) // BYTES_A_SAMPLE // planes[0].numel())
            return [
                x for batch in planes.split(count) for x in merge_challenge(self.model, batch, self.scale)
            ]
        return [
            merge_mosaics(self.model, mosaics, self.scale, 0, NotesOf(burst.name, self.reporter)).permute(
                2, 0, 1
            )
            for burst, mosaics in zip(bursts, F.pixel_shuffle(planes, 2)[:, :, 0].numpy())
        ]

    def write(self, merged: tuple[StoredBurst, Tensor, Tensor]) -> None:
        burst, planes, image = merged
        result, *preview = self.options.targets(burst.name, self.format)
        if not image.sum().isfinite():
            raise FileError(burst.folder, f"model {self.model.name} gave values that are not finite")
        if self.format == CHALLENGE:
            self.outputs.write(result, encode_linear(image.numpy()))
        if self.format == CHALLENGE and not preview:
            return
        colour, pixels = burst.colours() or TYPICAL_COLOUR, image.permute(1, 2, 0).contiguous().numpy()
        if self.format != CHALLENGE:
            picture = develop(pixels, colour, self.options.gain, self.bits)
            self.outputs.write(result, encode_rgb(picture, result.suffix))
        if preview:
            mosaic = F.pixel_shuffle(planes[0], 2)[0].numpy()
            self.outputs.write(
                preview[0], encode_preview(mosaic, (0, 0), pixels, self.scale, len(planes), colour)
            )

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

    def run(self) -> int:
        if self.format == "dng" or self.options.crop or self.options.auto_wb or self.options.soften:
            raise UsageError(
                "DNG output, --crop, --wb and --soften are for camera RAW files, not for PNG bursts"
            )
        size = GPU_BATCH if self.model.device.type != "cpu" and self.role == "challenge" else 1
        batches = [self.todo[start : start + size] for start in range(0, len(self.todo), size)]
        outcomes = chain.from_iterable(compute_map(self.work, batches, self.model.device))
        done = len(list(successes("merging", self.todo, outcomes, self.reporter)))
        self.conclude(done)
        return done
