"""burstsr's own network as a merger: it is given the place of every sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.challenge import align_large, fits_whole, merge_small
from burstsr_cli.engine.burst.merge.fields import at_pixels
from burstsr_cli.engine.burst.merge.frames import CLIPPED
from burstsr_cli.engine.burst.merge.handheld import merge_mosaics
from burstsr_cli.engine.burst.merge.highlights import with_highlights
from burstsr_cli.engine.burst.merge.merger import MARGIN
from burstsr_cli.engine.burst.merge.tiles import merge_image
from burstsr_cli.engine.burst.merge.windows import cut, samples_in
from burstsr_cli.engine.burst.model.cost import cost_of_ours
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.model.resampling import centred, resample
from burstsr_cli.engine.burst.motion.affine import realign
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of
from burstsr_cli.engine.reporting import QUIET, Reporter

# A quick merge's first stage sees one frame in so many, and at least so many. That costs about 0.15 dB.
SKETCH_SHARE, SKETCH_FRAMES = 3, 6
SHALLOW, SHALLOW_MARGIN = 3, 12  # up to this depth, such a margin leaves fainter seams than the full model's


@dataclass(frozen=True, eq=False)
class SplatMerger:
    name: str
    network: BurstNet
    device: torch.device
    architecture: dict[str, Any]
    purpose: str
    files: tuple[Path, ...] = ()
    untrained = False

    @property
    def margin(self) -> int:
        depth = sum(len(stage.middle) for stage in self.network.stages)
        return SHALLOW_MARGIN if depth <= SHALLOW else MARGIN

    def identity(self) -> list[Path | str]:
        return [*self.files]

    def cost(self, shape: Sequence[int]) -> tuple[int, int | None]:
        return cost_of_ours(self.architecture, shape)

    def merge_challenge(self, bursts: Tensor, scale: int, replay: bool = False) -> Tensor:
        network = self.network
        if fits_whole(network, bursts, self.device):
            images = merge_small(network, bursts, self.device, replay)
            return resample(images, (network.scale, network.phase), (scale, 0)).cpu()
        tiled = [merge_image(self, align_large(burst, self.device), scale, QUIET) for burst in bursts]
        return torch.stack(tiled).permute(0, 3, 1, 2)

    def merge_real(self, burst: Tensor, scale: int, reporter: Reporter) -> Tensor:
        return merge_mosaics(self, mosaic_of(burst).numpy(), scale, 0, reporter).permute(2, 0, 1)

    def merge_window(self, burst: AlignedBurst, window: Box, scale: int) -> Tensor:
        network = self.network
        reference = samples_in(burst, [window], self.device)
        values, places, usable = cut(burst, window, self.device)
        (image,), _ = network(
            values.mul_(burst.exposure),
            places.mul_(network.scale).add_(network.phase),
            usable,
            realign if burst.challenge else None,
            reference * burst.exposure,
            max(SKETCH_FRAMES, len(burst.frames) // SKETCH_SHARE) if burst.quick else None,
        )
        image = image / burst.exposure
        if burst.unbanding is not None:
            gain = at_pixels(burst.unbanding, window, burst.reference.picture, self.device)
            image = image * F.interpolate(gain[None], scale_factor=network.scale, mode="bilinear")
        if not burst.challenge and max(image.max(), reference.max()) >= CLIPPED:
            image = with_highlights(image, network.first_guess(reference))
        phase = 0 if burst.challenge else centred(scale)
        return resample(image, (network.scale, network.phase), (scale, phase))[0]
