"""The whole model: from a surveyed frame to an energy, and down that energy to a clean surface."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from burstsr_cli.engine.depth import guide, snapping
from burstsr_cli.engine.depth.energy import DataTerm, Energy
from burstsr_cli.engine.depth.filters import FilterBank, Neighbours
from burstsr_cli.engine.depth.priors import DeepPrior, FieldOfExperts
from burstsr_cli.engine.depth.solver import Solver
from burstsr_cli.engine.depth.survey import Survey
from burstsr_cli.engine.storage.documents import Strict

JUMP = 40  # a response of this many times the noise is a jump between surfaces, whatever was learned
BLOTCH_SPAN = 7  # pixels; filters this wide meet all of a blotchy noise, and the narrowest only its fine part


class Architecture(Strict):
    prior: Literal["experts", "deep"] = "experts"
    spans: list[Annotated[int, Field(ge=1, le=64)]] = Field([1, 3, 7, 15], max_length=8)
    neighbours: Neighbours = "axes"
    width: int = Field(18, ge=1, le=128)  # of the deep prior
    kernel: Literal[1, 3, 5] = 3  # of the deep prior's second layer
    data_weight: float = Field(0.25, gt=0)
    guide: int = Field(32, ge=0, le=256)  # its width; 0 for the same weights at every pixel
    snapper: int = Field(128, ge=0, le=512)  # its width; 0 to keep every reading on its own surface
    blotches: bool = False  # whether it heeds noise that is alike over more than a few pixels
    steps: int = Field(6, ge=1, le=100)
    step_size: float = Field(0.9, gt=0)
    momentum: float = Field(0.2, ge=0, lt=1)
    learn_steps: bool = True
    line_search: bool = False
    precondition: bool = True


class Frames(NamedTuple):
    """A batch of `Survey`s. The images are (B, 1, H, W), with sides that are multiples of `guide.GRID`."""

    inverse: Tensor
    noise: Tensor
    edges: Tensor
    traits: Tensor
    coarse_traits: Tensor

    @classmethod
    def of(cls, surveys: Sequence[Survey], window: tuple[slice, slice] = np.s_[:, :]) -> "Frames":
        def stack(images: list[np.ndarray], hole: float) -> Tensor:
            batch = torch.from_numpy(np.stack([image[window] for image in images]))[:, None]
            height, width = batch.shape[2:]
            return nn.functional.pad(batch, [0, -width % guide.GRID, 0, -height % guide.GRID], value=hole)

        return cls(
            stack([survey.inverse for survey in surveys], 0),
            stack([survey.noise for survey in surveys], 1),
            stack([survey.edges for survey in surveys], 0),
            torch.from_numpy(np.stack([survey.traits for survey in surveys])),
            torch.from_numpy(np.stack([survey.coarse_traits for survey in surveys])),
        )

    @property
    def blotchiness(self) -> Tensor:
        """(B, 1, 1, 1): how many times stronger than `noise` the noise is over wide spans."""
        return self.coarse_traits[:, 0, None, None, None].exp()

    def to(self, device: torch.device) -> "Frames":
        return Frames(*(tensor.to(device) for tensor in self))


class DepthNet(nn.Module):
    def __init__(self, **architecture: object):
        super().__init__()
        self.plan = plan = Architecture.model_validate(architecture)
        self.filters = FilterBank.of(plan.spans, plan.neighbours)
        count = len(self.filters)
        if plan.guide and count < guide.FINEST:
            raise ValueError("the guide needs a span, or 5x5 neighbours")
        self.prior = (
            FieldOfExperts(count) if plan.prior == "experts" else DeepPrior(count, plan.width, plan.kernel)
        )
        self.log_gains = nn.Parameter(torch.full((count, 1, 1), 0.0 if plan.guide else -1.0))
        self.guide = guide.Guide(count, plan.guide) if plan.guide else None
        self.tuner = guide.Tuner(count, plan.guide) if plan.blotches else None
        spans = torch.tensor([math.hypot(*taps[0][:2]) for taps in self.filters.filters])
        self.coarseness: Tensor  # of each filter, from 0 to 1
        self.register_buffer(
            "coarseness", ((spans - 1) / (BLOTCH_SPAN - 1)).clamp(0, 1)[:, None, None], False
        )
        self.snapper = snapping.Snapper(plan.snapper) if plan.snapper else None
        self.solver = Solver(
            plan.steps, plan.step_size, plan.momentum, plan.learn_steps, plan.line_search, plan.precondition
        )

    @property
    def reach(self) -> int:
        """The farthest that a reading can affect the result, in pixels, without line search."""
        step = 2 * self.filters.reach + self.prior.reach
        return snapping.RADIUS + guide.REACH + self.filters.reach + self.plan.steps * step

    def energy(
        self, frames: Frames, strength: float = 1, ragged: bool = False
    ) -> tuple[Energy, snapping.Choices | None]:
        observed, choices = frames.inverse, None
        if self.snapper:
            choices = self.snapper(observed, frames.noise, frames.edges, frames.traits)
            margin = snapping.RAGGED_MARGIN if ragged else snapping.MARGIN
            observed = choices.apply(observed, margin - math.log(min(strength, 1)))
        valid = observed.sign()
        noise = frames.noise * strength**0.25  # a stronger prior also takes fainter detail for noise
        precision = valid / noise
        blotchiness = frames.blotchiness if self.tuner else torch.ones_like(frames.blotchiness)
        spreads = blotchiness**self.coarseness
        responses = self.filters(observed).abs_().div_(spreads)
        linked = self.filters.whole(valid).mul_(responses.lt_(JUMP * frames.noise))
        factors, bias = self.tuner(frames.traits, frames.coarse_traits) if self.tuner else (1.0, 0.0)
        gains = (linked * precision).mul_(self.log_gains.exp() * factors / blotchiness)
        weights = self.plan.data_weight * (precision / blotchiness).square()
        if self.guide:
            moved = (observed != frames.inverse).float()
            gates, trust = self.guide(
                observed, precision, moved, frames.traits, self.filters, linked, spreads, bias
            )
            gains, weights = gains.mul_(gates), weights * trust
        return Energy(DataTerm(observed, weights), self.prior, self.filters, gains, strength), choices

    def forward(
        self, frames: Frames, strength: float = 1, ragged: bool = False
    ) -> tuple[Tensor, snapping.Choices | None]:
        """Clean inverse depth (B, 1, H, W), 0 in holes, and the snapper's choices for training to judge."""
        energy, choices = self.energy(frames, strength, ragged)
        return self.solver(energy, frames.noise), choices
