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


class Trust(nn.Module):
    """How much each sample counts (0..2), from its frame's residuals alone. This is what rejects ghosts."""

    def __init__(self, width: int = 32):
        super().__init__()
        self.a = nn.Conv2d(8, width, 3, padding=1)
        self.b = nn.Conv2d(width, width, 3, padding=2, dilation=2)
        self.c = nn.Conv2d(width, 4, 1)
        self.reference_bias = nn.Parameter(torch.zeros(()))

    def forward(self, residual: Tensor, expected: Tensor, from_reference: bool) -> Tensor:
        # The numbers here are part of the architecture: the weights were trained with them.
        level = (4 * expected.detach().clamp(min=0) + 0.008).sqrt()
        x = torch.cat([asinh(32 * residual / level), level], 2).flatten(0, 1)
        x = x.to(self.a.weight.dtype, memory_format=torch.channels_last)
        logit = self.c(self.b(self.a(x).relu_()).relu_())
        logit = logit.to(torch.float32, memory_format=torch.contiguous_format, copy=True).view_as(residual)
        if from_reference:
            logit[:, 0] += 4 * self.reference_bias
        return 2 * logit.sigmoid()


class Evidence(NamedTuple):
    """What the samples say against an image. The first three are canvases in cells."""

    pull: Tensor  # their mean residual, times `RESIDUAL_GAIN`
    spread: Tensor  # its mean size, likewise
    cover: Tensor  # from 0 where no sample fell, towards 1
    trusts: list[Tensor]  # each sample's, (B, n, 4, h, w), for one group of frames after another


class Sampler(Protocol):
    """All that touches single samples. A fused version takes over by standing in for `TorchSampler`."""

    def weigh(self, cells: Tensor, trust: Trust) -> Evidence: ...


class TorchSampler:
    """In plain torch, for training and for any device. The arguments are those of `BurstNet.forward`."""

    def __init__(self, burst: Tensor, positions: Tensor, usable: Tensor, rows: int, columns: int):
        count = burst.shape[1]
        in_cache = burst.is_cpu and not torch.is_grad_enabled()
        at_once = max(1, CPU_SAMPLES_AT_ONCE // burst[:, 0].numel()) if in_cache else count
        self.share = min(1.0, FULL_TRUST_FRAMES / count)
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
        return Evidence(pull * gain, spread * gain, cover * per_cover, trusts)
