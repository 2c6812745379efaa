"""Priors: how unlike a real surface the filters' responses (B, K, H, W), in units of the noise, are."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ALL = slice(None)
SCALE = 4.0  # responses up to about this are taken for noise, until training knows better


class Prior(nn.Module):
    """The simplest: a Gaussian, whose energy is the sum of r^2 / 2."""

    reach = 0  # pixels over which it relates responses
    separable = True  # a sum over the filters

    def forward(self, responses: Tensor) -> Tensor:
        """The energy of each item, (B,)."""
        return responses.square().sum((1, 2, 3)) / 2

    def gradient(self, responses: Tensor, part: slice = ALL) -> Tensor:
        """With respect to the responses, which are those of a `part` of the filters if it is separable."""
        return responses


class FieldOfExperts(Prior):
    """Student-t experts (Roth and Black 2005): the sum of c^2 / 2 * log(1 + r^2 / c^2), with c by filter."""

    def __init__(self, filters: int):
        super().__init__()
        self.log_scales = nn.Parameter(torch.full((filters, 1, 1), math.log(SCALE)))

    def forward(self, responses: Tensor) -> Tensor:
        squares = (2 * self.log_scales).exp()
        return (squares / 2 * (responses.square() / squares).log1p()).sum((1, 2, 3))

    def gradient(self, responses: Tensor, part: slice = ALL) -> Tensor:
        return responses / (responses * (-2 * self.log_scales[part]).exp()).mul_(responses).add_(1)


class DeepPrior(Prior):
    """A mix of the filters, softplus, a convolution, softplus and a 1 x 1 convolution, summed.

    The first softplus is taken less its tangent at 0, so that nothing pulls on a perfect plane.
    """

    separable = False

    def __init__(self, filters: int, width: int, kernel: int):
        super().__init__()
        self.reach = kernel - 1
        self.first = nn.Conv2d(filters, width, 1, bias=False)
        self.second = nn.Conv2d(width, width, kernel, padding=kernel // 2)
        self.last = nn.Parameter(torch.full((width, 1, 1), 2.0))
        with torch.no_grad():  # it starts near a field of experts, and learns from there
            self.first.weight.mul_(0.1).add_(torch.eye(width, filters)[..., None, None])
            self.second.weight.mul_(0.1)[..., kernel // 2, kernel // 2].add_(torch.eye(width))

    def layers(self, responses: Tensor) -> tuple[Tensor, Tensor]:
        first = self.first(responses * (2 / SCALE))
        return first, self.second(F.softplus(first) - first / 2 - math.log(2))

    def forward(self, responses: Tensor) -> Tensor:
        return SCALE**2 * (self.last * F.softplus(self.layers(responses)[1])).sum((1, 2, 3))

    def gradient(self, responses: Tensor, part: slice = ALL) -> Tensor:
        first, second = self.layers(responses)
        back = self.second.weight * self.last[..., None]
        inner = F.conv_transpose2d(second.sigmoid(), back, padding=self.reach // 2)
        return F.conv_transpose2d(inner * (first.sigmoid() - 0.5), 2 * SCALE * self.first.weight)
