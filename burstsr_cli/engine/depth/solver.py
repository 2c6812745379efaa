"""Gradient descent, unrolled, so that training can differentiate through its steps."""

import math

import torch
from torch import Tensor, nn

from burstsr_cli.engine.depth.energy import Energy

HALVINGS = 12


class Solver(nn.Module):
    """From y = x: d <- momentum * d + size * scale * grad E(y), then y <- y - d.

    `scale` is for each pixel: one over the energy's stiffness there if `preconditioned`, or else the
    noise's variance, which is plain descent in units of the noise.
    """

    def __init__(
        self, steps: int, size: float, momentum: float, learned: bool, line_search: bool, preconditioned: bool
    ):
        super().__init__()
        self.line_search, self.preconditioned = line_search, preconditioned
        self.log_sizes = nn.Parameter(torch.full((steps,), math.log(size)), requires_grad=learned)
        self.momenta = nn.Parameter(torch.full((steps,), float(momentum)), requires_grad=learned)

    def forward(self, energy: Energy, noise: Tensor) -> Tensor:
        surface = energy.data.observed
        scale = noise.square()
        if self.preconditioned:
            scale = scale / (energy.stiffness() * scale + 1e-6)
        move = torch.zeros_like(surface)
        for size, momentum in zip(self.log_sizes.exp(), self.momenta):
            move = momentum * move + size * scale * energy.gradient(surface)
            if self.line_search:
                move = move * backtrack(energy, surface, move)
            surface = surface - move
        return surface


@torch.no_grad()
def backtrack(energy: Energy, surface: Tensor, move: Tensor) -> Tensor:
    """For each item, the largest of 1, 1/2, 1/4... of the move that lowers the energy, or else 0."""
    before, share = energy(surface), surface.new_ones(len(surface), 1, 1, 1)
    for _ in range(HALVINGS):
        falls = (energy(surface - share * move) < before).view_as(share)
        if falls.all():
            return share
        share = torch.where(falls, share, share / 2)
    return share * falls
