"""From a photo's pixels to the colour of its light, by a network or by a classical formula."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import cv2
import numpy as np

from burstsr_cli.engine.colour.grey import FORMULAS, SIDE, grey_estimate
from burstsr_cli.engine.colour.voting import scaled_size, voters
from burstsr_cli.engine.errors import UsageError

if TYPE_CHECKING:
    from burstsr_cli.engine.colour.networks import Loaded

LEARNED = "learned"
METHODS = (LEARNED, *FORMULAS)
OLD_NAMES = {"fc4": LEARNED}  # the bundled networks are not the one that was published as FC4
WEAKEST_CHANNEL = 0.01  # of the strongest, so that gains stay finite
GREY_WITHIN = 1e-3  # of the brightest: channels this close together are equal, but for rounding


class NoVoters(UsageError):
    def __init__(self) -> None:
        super().__init__(
            "every pixel is black, clipped, transparent or masked, so none shows the colour of the light"
        )


@dataclass(frozen=True)
class Estimate:
    illuminant: np.ndarray  # unit RGB
    # The rest comes from a network.
    model: str | None = None  # a bundled one's name, or a path
    uncertainty: float | None = None  # the degrees by which the illuminant is expected to be off
    local: np.ndarray | None = None  # each region's proposal, (h, w, 3)
    confidence: np.ndarray | None = None  # and its weight, (h, w), summing to 1


def usable(rgb: np.ndarray) -> np.ndarray:
    rgb = np.maximum(rgb.astype(float), WEAKEST_CHANNEL * rgb.max())
    return rgb / np.linalg.norm(rgb)


def require_voters(small: np.ndarray) -> np.ndarray:
    if not small.any():
        raise NoVoters
    return small


class Method:
    """An estimator, ready for many photos and for threads. Only the learned one imports torch.

    That has one network for a sensor's data and one for developed pictures, unless a `model` is to do both.
    """

    def __init__(self, name: str = LEARNED, model: str | Path | None = None, device: str = "cpu"):
        self.name = OLD_NAMES.get(name, name)
        if self.name not in METHODS:
            raise UsageError(f"unknown method '{name}': use one of {', '.join(METHODS)}")
        if model and self.name != LEARNED:
            raise UsageError(f"a model is for the learned method, not for {name}")
        self.networks: dict[bool, Loaded] = {}  # by whether it is for developed pictures
        self.turn = Lock()  # MPS cannot be used from several threads, and a network takes only milliseconds
        if self.name == LEARNED:
            from burstsr_cli.engine.colour.networks import load_network

            self.networks = {kind: load_network(model, kind, device) for kind in (False, True)}

    def files(self, developed: bool) -> list[Path]:
        """Those that decide the estimate for such a photo."""
        return [self.networks[developed].path] if self.networks else []

    def __call__(
        self,
        image: np.ndarray,
        white: float = 1,
        masks: Sequence[np.ndarray] = (),
        developed: bool = False,
        to_srgb: np.ndarray | None = None,
    ) -> Estimate:
        """For linear RGB (H, W, 3). `masks` are stretched over it; where one is 0, pixels have no vote.

        `to_srgb` is for a `developed` picture in other colours than sRGB's. The estimate stays in its own.
        """
        if not self.networks:
            small = require_voters(voters(image, scaled_size(image.shape, SIDE), white, masks))
            return Estimate(usable(grey_estimate(small, FORMULAS[self.name])))
        name, _, network = self.networks[developed]
        if network.for_developed and not developed:
            raise UsageError("the model is for developed pictures, not for a sensor's data")
        small = voters(image, network.size_for(image.shape), white, masks, network.for_developed)
        to_srgb = to_srgb if network.for_developed and to_srgb is not None else np.eye(3)
        with self.turn:
            votes, uncertainty = network.vote(require_voters(cv2.transform(small, to_srgb).clip(0, 1)))

        from_srgb = np.linalg.inv(to_srgb)
        local, confidence = (part[0].permute(1, 2, 0).numpy() for part in votes)
        illuminant = usable(from_srgb @ votes.illuminant[0].numpy())
        estimate = Estimate(illuminant, name, uncertainty, (local @ from_srgb.T).clip(0), confidence[..., 0])
        if developed and np.ptp(small, axis=2).max() <= GREY_WITHIN * small.max():  # black and white
            return replace(estimate, illuminant=usable(np.ones(3)), uncertainty=0.0)
        return estimate
