"""What turns bursts into pictures, and the simplest such thing: a network that takes just the frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.model.calling import Caller
from burstsr_cli.engine.burst.model.cost import count_parameters, multiply_adds_of_any
from burstsr_cli.engine.burst.model.factories import state_digest
from burstsr_cli.engine.burst.model.resampling import centred, resample
from burstsr_cli.engine.formats.camera.mosaics import planes_of
from burstsr_cli.engine.reporting import Reporter

MARGIN = 16  # mosaic pixels around a tile that are merged and thrown away; our network sees little further


class Merger(Protocol):
    """A model made ready for one device. Images are linear, and `scale` times the mosaic's size."""

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that it was made from."""

    @property
    def purpose(self) -> str | None:
        """The kind of frames that it was trained on, if that is known: challenge, handheld or developed."""

    @property
    def untrained(self) -> bool:
        """Whether its weights are random, which serves for timing alone."""

    @property
    def margin(self) -> int:
        """`MARGIN`, or a smaller multiple of 4 that is enough for it."""

    def identity(self) -> list[Path | str]:
        """Files and digests: a result is stale once one of them has changed."""

    def cost(self, shape: Sequence[int]) -> tuple[int, int | None]:
        """Its parameters, and its multiply-adds for a burst of this shape, (N, 4, h, w)."""

    def merge_challenge(self, bursts: Tensor, scale: int, replay: bool = False) -> Tensor:
        """The challenge generator's (B, N, 4, h, w), on frame 0 -> (B, 3, H, W). Both are on the CPU.

        `replay` says that more calls with this shape are likely, which is when a CUDA graph pays.
        """

    def merge_real(self, burst: Tensor, scale: int, reporter: Reporter) -> Tensor:
        """A small burst from a real camera, (N, 4, h, w), on frame 0 -> (3, H, W). Both are on the CPU."""

    def merge_window(self, burst: AlignedBurst, window: Box, scale: int) -> Tensor:
        """One tile of a burst of any size: (3, H, W) on the device."""


class Baseline(nn.Module):
    """The NTIRE toolkit's: the first frame's red, first green and blue planes, enlarged bilinearly."""

    def forward(self, burst: Tensor) -> Tensor:
        return F.interpolate(burst[:, 0, [0, 1, 3]], scale_factor=8, mode="bilinear")


@dataclass(frozen=True, eq=False)
class PlainMerger:
    """The baseline, or a user's own network: it finds its own motion, if it wants any."""

    name: str
    caller: Caller
    device: torch.device
    files: tuple[Path, ...] = ()
    untrained: bool = False
    purpose = None
    margin = MARGIN

    def identity(self) -> list[Path | str]:
        return [*self.files, state_digest(self.caller.network)]

    def cost(self, shape: Sequence[int]) -> tuple[int, int | None]:
        parameters = count_parameters(self.caller.network)
        return parameters, multiply_adds_of_any(self.caller, shape, self.device) if parameters else None

    def run(self, bursts: Tensor, scale: int) -> Tensor:
        images = self.caller(bursts.to(self.device))
        made = images.shape[-1] // (2 * bursts.shape[-1])
        return resample(images, (made, centred(made)), (scale, centred(scale)))

    def merge_challenge(self, bursts: Tensor, scale: int, replay: bool = False) -> Tensor:
        return self.run(bursts, scale).cpu()

    def merge_real(self, burst: Tensor, scale: int, reporter: Reporter) -> Tensor:
        return self.run(burst[None], scale)[0].cpu()

    def merge_window(self, burst: AlignedBurst, window: Box, scale: int) -> Tensor:
        frames = [frame.as_bayer(window).float() * gain for frame, gain in zip(burst.frames, burst.gains)]
        return self.run(planes_of(torch.stack(frames).clamp_(max=1))[None], scale)[0]
