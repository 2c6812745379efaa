"""The per-sample half of a stage: read the image at every sample, weigh the residual, and splat it back."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.sampling import Taps

RESIDUAL_GAIN = 16.0  # brings residuals to the size of the image's own values
FULL_TRUST_FRAMES = 20  # more cover than this lies outside the training range, so longer bursts share it
CPU_SAMPLES_AT_ONCE = 1 << 17  # keeps the per-sample passes inside the processor's cache


def asinh(x: Tensor) -> Tensor:
    """`torch.asinh` is not vectorised on the CPU, where this is ten times faster."""
    size = x.abs()
    return (size + (size * size + 1).sqrt()).log().copysign(x)


def frames_at_once(samples_a_frame: int) -> int:
    return max(1, CPU_SAMPLES_AT_ONCE // samples_a_frame)


def share_of(frames: int) -> float:
    """How much each frame of a burst counts towards the cover."""
    return min(1.0, FULL_TRUST_FRAMES / frames)


class Trust(nn.Module):
    """How much each sample counts (0..2), from its frame's residuals alone. This is what rejects ghosts."""

    def __init__(self, width: int = 32):
        super().__init__()
        self.a = nn.Conv2d(8, width, 3, padding=1)
        self.b = nn.Conv2d(width, width, 3, padding=2, dilation=2)
        self.c = nn.Conv2d(width, 4, 1)
        self.reference_bias = nn.Parameter(torch.zeros(()))

    def logits(self, features: Tensor) -> Tensor:
        """(frames, 8, h, w) -> (frames, 4, h, w)."""
        x = features.to(self.a.weight.dtype, memory_format=torch.channels_last)
        return self.c(self.b(self.a(x).relu_()).relu_())

    def reference_lead(self) -> Tensor:
        """What is added to the reference frame's logits."""
        return 4 * self.reference_bias

    def forward(self, residual: Tensor, expected: Tensor, from_reference: bool) -> Tensor:
        # The numbers here are part of the architecture: the weights were trained with them.
        # `loops.compare` has them too.
        level = (4 * expected.detach().clamp(min=0) + 0.008).sqrt()
        x = torch.cat([asinh(32 * residual / level), level], 2).flatten(0, 1)
        logit = self.logits(x).to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        logit = logit.view_as(residual)
        if from_reference:
            logit[:, 0] += self.reference_lead()
        return 2 * logit.sigmoid()


class Evidence(NamedTuple):
    """What the samples say against an image.

    The summary is four canvases in cells, side by side: the image times 4; the pull, which is the samples'
    mean residual times `RESIDUAL_GAIN`; the spread, its mean size likewise; and the cover, from 0 where no
    sample fell towards 1.
    """

    summary: Tensor  # (B, rows, columns, 4 x 48)
    trusts: list[Tensor]  # each sample's, (B, n, 4, h, w), for one group of frames after another


class Sampler(Protocol):
    """All that touches single samples. `TorchSampler` defines it, and `FusedSampler` is a faster equal."""

    def weigh(self, cells: Tensor, trust: Trust) -> Evidence: ...


class TorchSampler:
    """In plain torch, for training and for any device. The arguments are those of `BurstNet.forward`."""

    def __init__(self, burst: Tensor, positions: Tensor, usable: Tensor, rows: int, columns: int):
        count = burst.shape[1]
        in_cache = burst.is_cpu and not torch.is_grad_enabled()
        at_once = frames_at_once(burst[:, 0].numel()) if in_cache else count
        self.share = share_of(count)
        self.groups = []
        for samples, places, mask in zip(*(x.split(at_once, 1) for x in (burst, positions, usable))):
            taps = Taps(places, rows, columns)
            self.groups.append((samples, taps, mask * taps.inside))

    def weigh(self, cells: Tensor, trust: Trust) -> Evidence:
        pull, spread, cover = (cells.new_zeros(cells.shape) for _ in range(3))
        trusts: list[Tensor] = []
        for samples, taps, usable in self.groups:
            expected = taps.read(cells)
            residual = (samples - expected) * usable.sign()
            trusts.append(trust(residual, expected, from_reference=not trusts) * usable)
            weighted = trusts[-1] * residual
            taps.splat(weighted, pull)
            taps.splat(weighted.abs(), spread)
            taps.splat(trusts[-1], cover)
        per_cover = (cover + 1 / self.share).reciprocal()
        gain = RESIDUAL_GAIN * per_cover
        return Evidence(torch.cat([4 * cells, pull * gain, spread * gain, cover * per_cover], 3), trusts)
