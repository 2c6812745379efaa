"""The energy that a clean surface y minimises: a data term plus a prior. Images are (B, 1, H, W)."""

from dataclasses import dataclass

from torch import Tensor

from burstsr_cli.engine.depth.filters import FilterBank
from burstsr_cli.engine.depth.priors import Prior


@dataclass(frozen=True)
class DataTerm:
    """Gaussian: the sum of w * (y - x)^2, with w = 0 in holes."""

    observed: Tensor
    weights: Tensor

    def __call__(self, surface: Tensor) -> Tensor:
        return (self.weights * (surface - self.observed).square()).sum((1, 2, 3))

    def gradient(self, surface: Tensor) -> Tensor:
        return 2 * self.weights * (surface - self.observed)


@dataclass(frozen=True)
class Energy:
    """E(y) = data(y) + strength * prior(gains * filters(y)).

    `gains` (B, K, H, W) bring each response into units of the noise and weigh it. They are 0 where a
    filter touches a hole or spans a jump, so no force passes there.
    """

    data: DataTerm
    prior: Prior
    filters: FilterBank
    gains: Tensor
    strength: float = 1

    def __call__(self, surface: Tensor) -> Tensor:
        return self.data(surface) + self.strength * self.prior(self.gains * self.filters(surface))

    def gradient(self, surface: Tensor) -> Tensor:
        forces = self.prior.gradient(self.filters(surface).mul_(self.gains)).mul_(self.gains)
        return self.data.gradient(surface).add(self.filters.adjoint(forces), alpha=self.strength)

    def stiffness(self) -> Tensor:
        """The Hessian's diagonal for small responses, where each prior is near a unit Gaussian."""
        return 2 * self.data.weights + self.strength * self.filters.squared().adjoint(self.gains.square())
