"""The splat-and-refine burst network: weigh each RAW sample's residual, splat it, refine the image."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.sampling import CELL_VALUES, between, from_cells, to_cells
from burstsr_cli.engine.burst.model.weighing import (
    RESIDUAL_GAIN,
    Evidence,
    Sampler,
    TorchSampler,
    Trust,
)

MAX_WIDTH, MAX_BLOCKS = 1024, 64
BLOCK_GAIN = 0.25

# (canvas in cells, burst, positions, trust) -> better positions
Realign = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Block(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.a = nn.Conv2d(width, width, 3, padding=1)
        self.b = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.b(self.a(x).relu_()), alpha=BLOCK_GAIN)


class Stage(nn.Module):
    def __init__(self, fine: int, coarse: int, depth: int, trust: int):
        super().__init__()
        self.trust = Trust(trust)
        self.enter = nn.Conv2d(4 * CELL_VALUES, fine, 1)
        self.before = nn.Sequential(*(Block(fine) for _ in range(depth // 2)))
        self.down = nn.Conv2d(fine, coarse, 2, stride=2, bias=False)
        self.middle = nn.Sequential(*(Block(coarse) for _ in range(depth)))
        self.up = nn.ConvTranspose2d(coarse, fine, 2, stride=2, bias=False)
        self.after = nn.Sequential(*(Block(fine) for _ in range(depth - depth // 2)))
        self.leave = nn.Conv2d(fine, CELL_VALUES, 3, padding=1)

    def refine(self, cells: Tensor, evidence: Evidence, state: Tensor | None) -> tuple[Tensor, Tensor]:
        x = self.enter(evidence.summary.to(self.enter.weight.dtype).permute(0, 3, 1, 2))
        x = self.before(x if state is None else x.add_(state))
        x = self.after(self.up(self.middle(self.down(x))).add_(x))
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
        trust: int = 32,
    ):
        super().__init__()
        if (
            scale not in (2, 4)
            or max(fine, coarse, trust) > MAX_WIDTH
            or not 0 < min(depths) <= sum(depths) <= MAX_BLOCKS
        ):
            raise ValueError(
                f"scale is 2 or 4, widths reach {MAX_WIDTH}, and depths sum to {MAX_BLOCKS} at most"
            )
        self.scale, self.phase, self.knee = scale, float(phase), knee and float(knee)
        stages = (Stage(fine, coarse, depth, trust) for depth in depths)
        self.stages: Sequence[Stage] = nn.ModuleList(stages)  # type: ignore[assignment]
        self.sampler: Callable[[Tensor, Tensor, Tensor, int, int], Sampler] = TorchSampler

    def compress(self, x: Tensor) -> Tensor:
        """An asinh, in few passes. This form is exact enough, as no sample lies far below black."""
        if not self.knee:
            return x
        root = torch.addcmul(x.new_full((), self.knee**2), x, x).sqrt_()
        return (root + x).div_(self.knee).log_().div_(math.asinh(1 / self.knee))

    def expand(self, x: Tensor) -> Tensor:
        if not self.knee:
            return x
        grown = (x * math.asinh(1 / self.knee)).exp()
        return (grown - grown.reciprocal()) * (self.knee / 2)

    def first_guess(self, reference: Tensor) -> Tensor:
        """Bilinear interpolation of each of the reference's planes (B, 4, h, w) onto the canvas."""

        def enlarged(plane: Tensor, dim: int, first: int) -> Tensor:
            """Along `dim`, where its samples lie at mosaic pixels `first`, `first + 2` and so on."""
            size = plane.shape[dim]
            mosaic = (torch.arange(2 * self.scale * size, device=plane.device) - self.phase) / self.scale
            before, fraction, _ = between((mosaic - first) / 2, size)
            a, b = (plane.index_select(dim, at) for at in (before, before + 1))
            return a.lerp(b, fraction[:, None] if dim == 1 else fraction)

        planes = [enlarged(enlarged(reference[:, k], 2, k % 2), 1, k // 2) for k in range(4)]
        return torch.stack([planes[0], planes[1].lerp(planes[2], 0.5), planes[3]], 1)

    def forward(
        self,
        burst: Tensor,
        positions: Tensor,
        usable: Tensor,
        realign: Realign | None = None,
        reference: Tensor | None = None,
        sketch_frames: int | None = None,
    ) -> tuple[list[Tensor], Tensor]:
        """Merge `burst` (B, N, 4, h, w): linear RGGB with white at 1, and frame 0 the reference.

        `positions` (B, N, 2, 4, h, w) are the samples' places on the canvas, and `usable` (B, N, ...) weighs
        each frame or sample, usually by 1 or 0. Returns images (B, 3, H, W) and the final positions. The last
        image is the result; in training mode, the earlier stages' images come before it. The canvas covers
        frame 0, or the part of it that is given as `reference` (B, 4, h', w').

        To save time, the first of several stages may see only the first `sketch_frames`.
        """
        burst = self.compress(burst)
        cells = to_cells(self.first_guess(burst[:, 0] if reference is None else self.compress(reference)))
        rows, columns = cells.shape[1:3]
        sketching = sketch_frames is not None and len(self.stages) > 1 and not realign
        seen = slice(sketch_frames if sketching else None)
        sampler = self.sampler(burst[:, seen], positions[:, seen], usable[:, seen], rows, columns)
        state, images = None, []
        for stage in self.stages:
            evidence = sampler.weigh(cells, stage.trust)
            cells, state = stage.refine(cells, evidence, state)
            last = stage is self.stages[-1]
            if last or self.training:
                images.append(from_cells(self.expand(cells)))
            if realign and not last:
                positions = realign(cells.detach(), burst, positions, torch.cat(evidence.trusts, 1).detach())
            if (realign or sketching) and not last:
                del sampler, evidence  # their memory serves the next
                sampler, sketching = self.sampler(burst, positions, usable, rows, columns), False
        return images, positions
