"""The energy that a clean surface y minimises: a data term plus a prior. Images are (B, 1, H, W)."""

from dataclasses import dataclass

from torch import Tensor

from burstsr_cli.engine.depth.filters import FilterBank
from burstsr_cli.engine.depth.priors import ALL, Prior

LARGE = 2**21  # responses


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

    def parts(self) -> list[slice]:
        """The filters to work on at once. For a large frame, one at a time spares a CPU's memory."""
        large = self.gains.is_cpu and not self.gains.requires_grad and self.gains.numel() > LARGE
        if large and self.prior.separable:
            return [slice(k, k + 1) for k in range(len(self.filters))]
        return [ALL]

    def gradient(self, surface: Tensor) -> Tensor:
        total = self.data.gradient(surface)
        for part in self.parts():
            filters, gains = self.filters[part], self.gains[:, part]
            forces = self.prior.gradient(filters(surface).mul_(gains), part).mul_(gains)
            total.add_(filters.adjoint(forces), alpha=self.strength)
        return total

    def stiffness(self) -> Tensor:
        """The Hessian's diagonal for small responses, where each prior is near a unit Gaussian."""
        total = 2 * self.data.weights
        for part in self.parts():
            squares = self.gains[:, part].square()
            total.add_(self.filters[part].squared().adjoint(squares), alpha=self.strength)
        return total
