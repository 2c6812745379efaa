"""The network that reads the noisy frame once, and sets the energy's weights at each pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.depth.energy import DataTerm, Energy
from burstsr_cli.engine.depth.filters import FilterBank
from burstsr_cli.engine.depth.priors import Prior
from burstsr_cli.engine.depth.survey import COARSE_TRAITS, TRAITS

GRID = 8  # sides must be multiples of this
REACH = 56  # pixels
SKETCH_FILTERS = FilterBank.of([1, 3], "axes")
LEAST_TRUST = 0.1  # every reading counts, so the energy has its minimum near the data
TUNER_WIDTH = 32
FINEST = 4  # the first filters, which are also read on the raw frame


def sketch(observed: Tensor, precision: Tensor) -> Tensor:
    """A quick, fixed smoothing, in which faint edges stand out from the noise. `precision` is 1 / noise."""
    gains = SKETCH_FILTERS.whole(precision.sign()).mul_(precision)
    gains /= SKETCH_FILTERS(observed).mul_(precision / 7).square_().square_().add_(1)
    gains[:, -2:] *= 0.3  # first differences would bend slopes
    energy = Energy(DataTerm(observed, precision.square() / 4), Prior(), SKETCH_FILTERS, gains)
    scale = 1 / energy.stiffness().clamp_(min=1e-12)
    for size in 0.6, 0.9:
        observed = observed - size * scale * energy.gradient(observed)
    return observed


def mix(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """A 1 x 1 convolution as a product of matrices, which needs no change of memory layout."""
    weight = layer.weight.flatten(1).expand(len(features), -1, -1)
    return torch.bmm(weight, features.flatten(2)).unflatten(2, features.shape[2:])


class Tuner(nn.Module):
    """From the kind of noise in a frame: a factor for each filter, and a bias for the guide's first layer."""

    def __init__(self, filters: int, guide_width: int):
        super().__init__()
        self.sizes = [filters, guide_width]
        self.enter = nn.Linear(TRAITS + COARSE_TRAITS, TUNER_WIDTH)
        self.leave = nn.Linear(TUNER_WIDTH, filters + guide_width, bias=False)
        nn.init.zeros_(self.leave.weight)

    def forward(self, traits: Tensor, coarse_traits: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.enter(torch.cat([traits, coarse_traits], 1)).tanh()
        log_factors, bias = self.leave(hidden)[..., None, None].split(self.sizes, 1)
        return log_factors.exp(), bias


class Guide(nn.Module):
    """A small U-Net from half size down, and one layer at full size that follows the edges exactly."""

    def __init__(self, filters: int, width: int):
        super().__init__()
        wide = width * 3 // 2
        self.enter = nn.Conv2d(2 * filters + FINEST + 4 + 2, width, 1)
        self.traits = nn.Linear(TRAITS, width)
        self.down = nn.ModuleList([nn.Conv2d(width, wide, 2, 2), nn.Conv2d(wide, wide, 2, 2)])
        self.before = nn.ModuleList(nn.Conv2d(n, n, 3, padding=1) for n in (width, wide, wide))
        self.up = nn.ModuleList([nn.Conv2d(wide, width, 1), nn.Conv2d(wide, wide, 1)])
        self.after = nn.ModuleList([nn.Conv2d(width, width, 1), nn.Conv2d(wide, wide, 3, padding=1)])
        self.leave = nn.Conv2d(width, filters + 1, 1)
        self.direct = nn.Conv2d(filters, filters, 1, bias=False)
        self.distrust = nn.Parameter(torch.tensor(1.0))
        with torch.no_grad():  # at first, a filter is weighed by its own response alone
            self.leave.weight.mul_(0.1)
            self.direct.weight.copy_(-torch.eye(filters)[..., None, None])

    def forward(
        self,
        observed: Tensor,
        precision: Tensor,
        moved: Tensor,
        traits: Tensor,
        bank: FilterBank,
        linked: Tensor,
        spreads: Tensor,
        bias: Tensor | float,
    ) -> tuple[Tensor, Tensor]:
        """Weights for the filters (B, K, H, W) and for the data term (B, 1, H, W).

        `moved` marks readings that were taken from a neighbour, and `linked` the filters that may act.
        `spreads` (B, K, 1, 1) is the noise that each filter meets, in units of the fine noise.
        """
        with torch.no_grad():
            smooth = sketch(observed, precision)
            responses = bank(smooth).mul_(precision).mul_(linked).div_(spreads)
            sizes = responses.abs().add_(0.5).log_().sub_(2).mul_(linked).add_(2)
            raw = bank[:FINEST](observed).mul_(precision / 2).abs_().clamp_(max=4)
            parts = [responses.clamp_(-3, 3), sizes, raw.mul_(linked[:, :FINEST]), precision.sign(), moved]
            removed = F.pixel_unshuffle(((observed - smooth) * precision).clamp_(-3, 3), 2)
            features = torch.cat([*map(halve, parts), removed], 1).contiguous(
                memory_format=torch.channels_last
            )
        hidden = (self.enter(features) + (self.traits(traits)[..., None, None] + bias)).relu_()
        coarse = self.leave(self.level(0, hidden)).contiguous()
        logits = mix(self.direct, sizes).unflatten(2, (-1, 2)) + coarse[:, 1:, :, None].repeat_interleave(
            2, -1
        )
        trust = F.interpolate(coarse[:, :1], scale_factor=2) - self.distrust * moved
        return logits.flatten(2, 3).sigmoid_(), LEAST_TRUST + trust.sigmoid()

    def level(self, index: int, features: Tensor) -> Tensor:
        features = features + self.before[index](features).relu_()
        if index == len(self.down):
            return features
        below = self.up[index](self.level(index + 1, self.down[index](features)))
        features = features + F.interpolate(below, scale_factor=2)
        return features + self.after[index](features).relu_()


def halve(image: Tensor) -> Tensor:
    rows = image[:, :, ::2] + image[:, :, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)
