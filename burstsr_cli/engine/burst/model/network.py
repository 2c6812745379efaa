"""The splat-and-refine burst network: weigh each RAW sample's residual, splat it, refine the image."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.sampling import CELL_VALUES, Taps, from_cells, to_cells

RESIDUAL_GAIN = 16.0
FULL_TRUST_FRAMES = 20  # more cover than this lies outside the training range, so longer bursts share it
CPU_SAMPLES_AT_ONCE = 1 << 17  # keeps the per-sample passes inside the processor's cache
MAX_WIDTH, MAX_BLOCKS = 1024, 64

# (canvas in cells, burst, positions, trust) -> better positions
Realign = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def asinh(x: Tensor) -> Tensor:
    """`torch.asinh` is not vectorised on the CPU, where this is ten times faster."""
    size = x.abs()
    return (size + (size * size + 1).sqrt()).log().copysign(x)


class Block(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.a = nn.Conv2d(width, width, 3, padding=1)
        self.b = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.b(self.a(x).relu_()), alpha=0.25)


class Trust(nn.Module):
    """How much each sample counts (0..2), from its frame's residuals alone. This is what rejects ghosts."""

    def __init__(self, width: int = 32):
        super().__init__()
        self.a = nn.Conv2d(8, width, 3, padding=1)
        self.b = nn.Conv2d(width, width, 3, padding=2, dilation=2)
        self.c = nn.Conv2d(width, 4, 1)
        self.reference_bias = nn.Parameter(torch.zeros(()))

    def forward(self, residual: Tensor, expected: Tensor, from_reference: bool) -> Tensor:
        level = (4 * expected.detach().clamp(min=0) + 0.008).sqrt()
        x = torch.cat([asinh(32 * residual / level), level], 2).flatten(0, 1)
        x = x.to(self.a.weight.dtype, memory_format=torch.channels_last)
        logit = self.c(self.b(self.a(x).relu_()).relu_())
        logit = logit.to(torch.float32, memory_format=torch.contiguous_format, copy=True).view_as(residual)
        if from_reference:
            logit[:, 0] += 4 * self.reference_bias
        return 2 * logit.sigmoid()


class Stage(nn.Module):
    def __init__(self, fine: int, coarse: int, depth: int):
        super().__init__()
        self.trust = Trust()
        self.enter = nn.Conv2d(4 * CELL_VALUES, fine, 1)
        self.before = nn.Sequential(*(Block(fine) for _ in range(depth // 2)))
        self.down = nn.Conv2d(fine, coarse, 2, stride=2, bias=False)
        self.middle = nn.Sequential(*(Block(coarse) for _ in range(depth)))
        self.up = nn.ConvTranspose2d(coarse, fine, 2, stride=2, bias=False)
        self.after = nn.Sequential(*(Block(fine) for _ in range(depth - depth // 2)))
        self.leave = nn.Conv2d(fine, CELL_VALUES, 3, padding=1)

    def weigh(
        self, cells: Tensor, groups: Sequence[tuple[Tensor, Taps, Tensor]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """What the samples say against the image (mean residual, its size, cover), and each one's trust."""
        pull, spread, cover = (cells.new_zeros(cells.shape) for _ in range(3))
        share = min(1.0, FULL_TRUST_FRAMES / sum(samples.shape[1] for samples, _, _ in groups))
        trusts: list[Tensor] = []
        for samples, taps, usable in groups:
            expected = taps.read(cells)
            residual = (samples - expected) * usable
            trusts.append(self.trust(residual, expected, from_reference=not trusts) * usable)
            weighted = trusts[-1] * residual
            taps.splat(weighted, pull)
            taps.splat(weighted.abs(), spread)
            taps.splat(trusts[-1], cover)
        per_cover = (cover + 1 / share).reciprocal()
        gain = RESIDUAL_GAIN * per_cover
        return [pull * gain, spread * gain, cover * per_cover], trusts

    def refine(self, cells: Tensor, evidence: list[Tensor], state: Tensor | None) -> tuple[Tensor, Tensor]:
        x = torch.cat([part.to(self.enter.weight.dtype) for part in (4 * cells, *evidence)], 3)
        x = self.enter(x.permute(0, 3, 1, 2))
        x = self.before(x if state is None else x + state)
        x = self.after(x + self.up(self.middle(self.down(x))))
        return cells.add(self.leave(x).permute(0, 2, 3, 1), alpha=1 / RESIDUAL_GAIN), x


class BurstNet(nn.Module):
    """The reference frame's mosaic pixel u lies at canvas position `scale * u + phase`.

    With a `knee`, the stages work on values compressed above it, so that lamps don't swamp the dark
    around them. The canvas's sides must be multiples of 8.
    """

    def __init__(
        self,
        scale: int,
        phase: float,
        knee: float | None = None,
        fine: int = 128,
        coarse: int = 192,
        depths: Sequence[int] = (1, 2, 3),
    ):
        super().__init__()
        if (
            scale not in (2, 4)
            or max(fine, coarse) > MAX_WIDTH
            or not 0 < min(depths) <= sum(depths) <= MAX_BLOCKS
        ):
            raise ValueError(
                f"scale is 2 or 4, widths reach {MAX_WIDTH}, and depths sum to {MAX_BLOCKS} at most"
            )
        self.scale, self.phase, self.knee = scale, float(phase), knee and float(knee)
        self.stages: Sequence[Stage] = nn.ModuleList(Stage(fine, coarse, depth) for depth in depths)  # type: ignore[assignment]

    def compress(self, x: Tensor) -> Tensor:
        return asinh(x / self.knee) / math.asinh(1 / self.knee) if self.knee else x

    def expand(self, x: Tensor) -> Tensor:
        if not self.knee:
            return x
        grown = (x * math.asinh(1 / self.knee)).exp()
        return (grown - grown.reciprocal()) * (self.knee / 2)

    def first_guess(self, reference: Tensor) -> Tensor:
        """Bilinear interpolation of each of the reference's planes (B, 4, h, w) onto the canvas."""
        h, w = reference.shape[-2:]
        device = reference.device

        def axis(size: int) -> Tensor:
            mosaic = (torch.arange(2 * self.scale * size, device=device) - self.phase) / self.scale
            return (mosaic - torch.arange(2, device=device)[:, None] + 1) / size - 1

        x, y = axis(w).view(1, 2, 1, -1), axis(h).view(2, 1, -1, 1)
        grid = torch.stack(torch.broadcast_tensors(x, y), -1).flatten(0, 1)
        planes = F.grid_sample(reference.transpose(0, 1), grid, padding_mode="border", align_corners=False)
        return torch.stack([planes[0], planes[1].lerp(planes[2], 0.5), planes[3]], 1)

    def forward(
        self,
        burst: Tensor,
        positions: Tensor,
        usable: Tensor,
        realign: Realign | None = None,
        reference: Tensor | None = None,
    ) -> tuple[list[Tensor], Tensor]:
        """Merge `burst` (B, N, 4, h, w): linear RGGB with white at 1, and frame 0 the reference.

        `positions` (B, N, 2, 4, h, w) are the samples' places on the canvas, and `usable` (B, N, ...) is 1
        or 0 per frame or per sample. Returns images (B, 3, H, W) and the final positions. The last image is
        the result; in training mode, the earlier stages' images come before it. The canvas covers
        frame 0, or the part of it that is given as `reference` (B, 4, h', w').
        """
        burst = self.compress(burst)
        cells = to_cells(self.first_guess(burst[:, 0] if reference is None else self.compress(reference)))
        state, images = None, []
        in_cache = burst.is_cpu and not torch.is_grad_enabled()
        frames = max(1, CPU_SAMPLES_AT_ONCE // burst[:, 0].numel()) if in_cache else burst.shape[1]
        groups: list[tuple[Tensor, Taps, Tensor]] = []
        for stage in self.stages:
            if not groups:
                for samples, places, mask in zip(*(x.split(frames, 1) for x in (burst, positions, usable))):
                    taps = Taps(places, *cells.shape[1:3])
                    groups.append((samples, taps, mask * taps.inside))
            evidence, trusts = stage.weigh(cells, groups)
            cells, state = stage.refine(cells, evidence, state)
            last = stage is self.stages[-1]
            if last or self.training:
                images.append(from_cells(self.expand(cells)))
            if realign and not last:
                positions, groups = (
                    realign(cells.detach(), burst, positions, torch.cat(trusts, 1).detach()),
                    [],
                )
        return images, positions
